! A solver that never converges.
program loops
  implicit none
  real :: grid(2000), residual
  integer :: step, sweeps, i
  grid = 1
  do step = 1, 10
    residual = 1
    sweeps = 0
    do while (residual > 1e-6) ! @solve
      do i = 2, size(grid)
        grid(i) = (grid(i - 1) + grid(i)) / 2
      end do
      residual = grid(7) / 4
      sweeps = sweeps + 1
    end do
  end do
end program
