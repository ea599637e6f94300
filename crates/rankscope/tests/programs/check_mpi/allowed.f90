! Correct, though the operation's address differs between ranks, and the library may refuse the window.
program allowed
  use mpi
  integer :: error, operation, window, weight, own, total, cells(4)
  call mpi_init(error)
  weight = 1
  own = 1
  call mpi_op_create(add, .true., operation, error)
  call mpi_allreduce(own, total, 1, mpi_integer, operation, mpi_comm_world, error)
  call mpi_comm_set_errhandler(mpi_comm_world, mpi_errors_return, error)
  call mpi_win_create(cells, 16_mpi_address_kind, 4, mpi_info_null, mpi_comm_world, window, error)
  print '(i0, l2)', total, error == mpi_err_win
  call mpi_finalize(error)
contains
  subroutine add(from, to, count, datatype)
    integer :: count, datatype, from(count), to(count)
    to = to + weight * from
  end subroutine
end
