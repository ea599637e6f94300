program faults
  implicit none
  real(8), allocatable :: t(:), never_deallocated(:)
  character(8) :: mode
  integer :: i, n
  call get_command_argument(1, mode)
  n = 100 + command_argument_count()
  allocate(never_deallocated(n))
  allocate(t(n)) ! @t
  call random_number(t)
  call random_number(never_deallocated)
  if (mode == 'leak') call lose(n)
  if (mode == 'overflow') then
    do i = 1, n
      print *, t(i + 1) > 0 ! @overflow
    end do
  end if
  print *, sum(t) + sum(never_deallocated) > 0
contains
  subroutine lose(n)
    integer, intent(in) :: n
    real(8), pointer :: work(:)
    allocate(work(n)) ! @work
    call random_number(work)
  end subroutine
end program
