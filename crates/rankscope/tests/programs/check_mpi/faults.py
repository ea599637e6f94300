"""For two ranks. Every call has the same native stack, so only the script's frames tell them apart."""

from array import array

from mpi4py import MPI

world = MPI.COMM_WORLD
whole, real = array("i", [1, 2]), array("f", [0, 0])
world.allreduce(world.bcast({"size": 3})["size"])
if world.rank == 0:
    world.Send(whole, 1)
    world.Send(whole, 1)  # @sent
    request = world.Isend(whole, 1)  # @changed
    whole[1] = 5
    request.Wait()
else:
    world.Recv(whole, 0)
    world.Recv(real, 0)  # @received
    world.Recv(whole, 0)
world.send("hello", 1 - world.rank)  # @both
world.recv(source=1 - world.rank)
