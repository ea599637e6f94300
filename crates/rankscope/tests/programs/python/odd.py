from mpi4py import MPI


def share(mass):
    mesh = "empty" if MPI.COMM_WORLD.rank == 1 else "fine"
    cells = [1, 2, 3, 4] if mesh == "fine" else []
    MPI.COMM_WORLD.Barrier()
    each = mass / len(cells)
    return MPI.COMM_WORLD.allreduce(each)


share(8.0)
