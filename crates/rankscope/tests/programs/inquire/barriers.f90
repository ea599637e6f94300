! One call of an MPI function through each of its bindings.
program barriers
  use mpi
  implicit none
  integer :: error
  call MPI_Init(error)
  call MPI_Barrier(MPI_COMM_WORLD, error) ! @fortran
  call barrier_in_c()
  call modern()
  call MPI_Finalize(error)
  print '(a)', 'done'
end program

subroutine modern()
  use mpi_f08
  call MPI_Barrier(MPI_COMM_WORLD) ! @modern
end subroutine
