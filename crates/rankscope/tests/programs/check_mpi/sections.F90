! For two ranks, with the binding that BINDING names.
program sections
#if BINDING == 2008
  use mpi_f08
  implicit none
  type(MPI_Request) :: request
#elif BINDING == 90
  use mpi
  implicit none
  integer :: request
#else
  implicit none
  include 'mpif.h'
  integer :: request
#endif
  integer :: rank, error, few(3)
  real(8), allocatable :: grid(:, :)
  real(8) :: row(8)
  call mpi_init(error)
  call mpi_comm_rank(mpi_comm_world, rank, error)
  allocate (grid(8, 8), source=1d0)
  row = 0
  few = 0
  if (rank == 0) then
    call mpi_isend(grid(2, :), 8, mpi_double_precision, 1, 0, mpi_comm_world, request, error) ! @temporary
    call mpi_wait(request, mpi_status_ignore, error)
    call mpi_send(row, 4, mpi_real, 1, 1, mpi_comm_world, error) ! @sent
    call mpi_send(few, 4, mpi_integer, 1, 2, mpi_comm_world, error) ! @few
  else
    call mpi_recv(row, 8, mpi_real8, 0, 0, mpi_comm_world, mpi_status_ignore, error)
    call mpi_recv(row, 4, mpi_double_precision, 0, 1, mpi_comm_world, mpi_status_ignore, error) ! @received
    call mpi_recv(row, 4, mpi_integer, 0, 2, mpi_comm_world, mpi_status_ignore, error)
  end if
  call mpi_allreduce(mpi_in_place, row, 8, mpi_double_precision, mpi_sum, mpi_comm_world, error)
  call mpi_finalize(error)
end program
