! Rank 1 waits for the wrong tag, through each of the three bindings.
program halo
#if BINDING == 2008
  use mpi_f08
#elif BINDING == 90
  use mpi
#endif
  implicit none
#if BINDING == 77
  include 'mpif.h'
#endif
#if BINDING == 2008
  type(mpi_request) :: requests(2)
#else
  integer :: requests(2)
#endif
  integer :: rank, error
  real(8) :: incoming(4), outgoing(4) = 0
  call mpi_init(error)
  call mpi_comm_rank(mpi_comm_world, rank, error)
  call mpi_irecv(incoming, 4, mpi_real8, 1 - rank, merge(71, 17, rank == 1), mpi_comm_world, requests(1), error) ! @receive
  call mpi_isend(outgoing, 4, mpi_real8, 1 - rank, 17, mpi_comm_world, requests(2), error) ! @send
  call mpi_waitall(2, requests, mpi_statuses_ignore, error) ! @wait
  call mpi_finalize(error)
end program
