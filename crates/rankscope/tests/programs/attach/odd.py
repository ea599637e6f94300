"""Rank 1 computes for ever, and the others wait for it."""

from mpi4py import MPI


def converge(tolerance):
    while tolerance < 1: pass  # noqa: E701 @loops


def main():
    step = 17 if MPI.COMM_WORLD.rank == 1 else 41
    if step == 17:
        converge(0.5)
    MPI.COMM_WORLD.Barrier()  # @waits


main()
