#!/bin/sh
# launch.sh COUNT COMMAND...: starts that many ranks as Open MPI would, each as if on a node of its own.
# They share a network namespace that has only loopback.
count=$1
shift
ip link set lo up
for rank in $(seq 0 $((count - 1))); do
  OMPI_COMM_WORLD_RANK=$rank OMPI_COMM_WORLD_SIZE=$count OMPI_COMM_WORLD_LOCAL_SIZE=1 PMIX_NAMESPACE=$PWD \
    PMIX_SERVER_TMPDIR=$rank RANKSCOPE_CACHE=$PWD/cache \
    unshare --uts sh -c "hostname node$rank; exec \"\$@\"" sh "$@" &
done
wait
