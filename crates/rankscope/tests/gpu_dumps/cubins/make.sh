#!/bin/sh
# Compiles store.cu with the nvcc on PATH, which should be of CUDA 12. stores.txt gets each cubin's
# name, and the offset and the stored register of its store to `out`, as nvdisasm lists them.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
mkdir -p /tmp/src
cp "$here/store.cu" /tmp/src
cd /tmp/src
for architecture in sm_75 sm_80; do
    for flag in G lineinfo; do
        name=${architecture}_$flag.cubin
        nvcc -cubin -arch="$architecture" "-$flag" -o "$here/$name" store.cu
        store=$(nvdisasm -c "$here/$name" | sed -En 's|.*/\*([0-9a-f]+)\*/ *STG?\.E.*, R([0-9]+) ;|\1 \2|p' | tail -n 1)
        echo "$name $store"
    done
done >"$here/stores.txt"
