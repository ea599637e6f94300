! The last rank's time step is too long.
program heat
  use mpi
  implicit none
  integer :: rank, ranks, error, i, j
  real(8) :: plate(0:1, 3), dt, total
  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
  plate = reshape([((10 * i + j, i = 0, 1), j = 1, 3)], [2, 3])
  dt = merge(4.0d0, 0.25d0, rank == ranks - 1)
  total = 0
  total = sum(plate) * dt ! @sum
  call MPI_Barrier(MPI_COMM_WORLD, error)
  call MPI_Finalize(error)
end program
