! libgfortran's handler prints a backtrace and raises the signal again.
program wild_index
  implicit none
  real(8), allocatable :: field(:)
  integer(8) :: cell
  allocate(field(10))
  cell = 2_8**40 + command_argument_count()
  field(cell) = 1 ! @here
  print *, field(1)
end program
