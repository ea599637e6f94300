#!/bin/sh
# Runs a command in new user, PID and mount namespaces. Only there does the folder `image` appear as `inside`.
# The shell stays as the first process, as a container's init does. It uses up some pids first, because
# Open MPI fails when two ranks have the same.
# shellcheck disable=SC2016
exec unshare --map-current-user --keep-caps --pid --fork --mount-proc sh -c '
    for _ in $(seq $((${OMPI_COMM_WORLD_RANK:-0} * 10))); do (:); done
    mount --bind image inside && "$@"
    exit' container "$@"
