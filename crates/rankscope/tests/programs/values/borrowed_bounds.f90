! Code that the compiler moves into a function of its own, away from the bounds of its arrays.
module deposit
  implicit none
contains
  subroutine scatter(a, slots, n, any_rank)
    integer, intent(in) :: n, slots(n)
    real(8) :: a(n), any_rank(..), automatic(-1:n)
    integer :: i
    automatic = size(any_rank)
    if (command_argument_count() > 0) call contained()
    !$omp parallel do num_threads(2)
    do i = 1, n
      a(slots(i)) = a(slots(i)) + automatic(i)
    end do
  contains
    subroutine contained()
      a(slots(n)) = automatic(0)
    end subroutine
  end subroutine
end module

program borrowed_bounds
  use deposit
  real(8) :: a(100) = 0, table(2, 2) = 3
  integer :: slots(100) = 1
  slots(100) = -900000000
  call scatter(a, slots, 100, table)
end program
