! With optimisation, the copy of a small section is on the stack.
subroutine exchange
  implicit none
  include 'mpif.h'
  interface
    subroutine mpi_irecv(buffer, count, datatype, source, tag, comm, request, error)
      real(8) :: buffer(*)
      integer :: count, datatype, source, tag, comm, request, error
    end subroutine
  end interface
  integer :: request, error
  real(8) :: grid(6, 6), row(6)
  grid = 1
  row = 2
  call mpi_irecv(grid(:, 3), 6, mpi_real8, 0, 0, mpi_comm_self, request, error)
  call mpi_send(row, 6, mpi_real8, 0, 0, mpi_comm_self, error)
  call mpi_wait(request, mpi_status_ignore, error)
  call mpi_irecv(grid(1, :), 6, mpi_real8, 0, 0, mpi_comm_self, request, error) ! @temporary
  call mpi_send(row, 6, mpi_real8, 0, 0, mpi_comm_self, error)
  call mpi_wait(request, mpi_status_ignore, error)
  print *, grid(1, 1)
end subroutine

program temporary
  integer :: error
  call mpi_init(error)
  call exchange
  call mpi_finalize(error)
end program
