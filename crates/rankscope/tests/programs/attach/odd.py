"""Rank 1 computes for ever, and the others wait for it."""

import itertools

from mpi4py import MPI


def converge(tolerance):
    return any(error < tolerance for error in itertools.count(1))  # @loops


def main():
    step = 17 if MPI.COMM_WORLD.rank == 1 else 41
    if step == 17:
        converge(0.5)
    MPI.COMM_WORLD.Barrier()  # @waits


main()
