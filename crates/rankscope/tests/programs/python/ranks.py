"""Rank 1 fails in the way that the argument names, while the others wait for it."""

import ctypes
import sys

from mpi4py import MPI

world = MPI.COMM_WORLD
shards = {0: "a", 2: "b"}
rank = world.rank
world.Barrier()
if sys.argv[1] == "fault" and rank == 1:
    ctypes.string_at(16 * rank, 8)  # @fault
mine = shards[rank]  # @raise
world.Barrier()  # @wait
