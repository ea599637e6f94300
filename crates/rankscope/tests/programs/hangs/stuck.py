"""Two ranks that cannot end: both receive first, or one raises."""

import sys

from mpi4py import MPI

world = MPI.COMM_WORLD
if sys.argv[1] == "raises" and world.rank == 1:
    raise KeyError(world.rank)  # @raise
world.recv(source=1 - world.rank)  # @recv
world.send("hello", dest=1 - world.rank)
