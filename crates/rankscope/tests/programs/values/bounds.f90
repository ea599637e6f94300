program bounds
  implicit none
  real(8), allocatable :: u(:, :), never(:)
  integer :: i, j
  allocate (u(0:7, 3), source=1d0)
  i = 2
  j = 900000000
  if (command_argument_count() == 0) then
    u(i, 1) = 2 * &
      u(i, j + 1)
  else
    never(i) = 1
  end if
  print *, u
end program
