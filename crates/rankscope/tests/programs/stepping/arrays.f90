! Modules, contained procedures, array statements and recursion.
module relaxation
  implicit none
contains
  subroutine smooth(field, passes)
    real(8), intent(inout) :: field(:)
    integer, intent(in) :: passes
    integer :: pass, n
    n = size(field)
    do pass = 1, passes
      field(2:n-1) = (field(1:n-2) + field(3:n)) / 2
    end do
  end subroutine

  recursive function triangle(n) result(total)
    integer, intent(in) :: n
    integer :: total
    if (n == 0) then
      total = 0
    else
      total = n + triangle(n - 1)
    end if
  end function
end module

program arrays
  use relaxation
  implicit none
  real(8), allocatable :: field(:)
  integer :: i, count
  count = command_argument_count() + 2
  allocate(field(6))
  field = 0
  field(1) = 1
  call smooth(field, count)
  do i = 1, count
    select case (i)
    case (1)
      call scale(2d0)
    case default
      field(i) = triangle(i)
    end select
  end do
  print *, sum(field)
  deallocate(field)
contains
  subroutine scale(factor)
    real(8), intent(in) :: factor
    field = field * factor
  end subroutine
end program
