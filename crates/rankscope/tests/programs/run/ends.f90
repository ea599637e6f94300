module mesh
  implicit none
  real(8), allocatable :: density(:)
contains
  subroutine deposit(cell)
    integer, intent(in) :: cell
    density(cell) = 1 ! @deposit
  end subroutine

  subroutine smooth(n)
    integer, intent(in) :: n
    real(8), volatile :: work(n)
    work = 1
  end subroutine
end module

program ends
  use mesh
  implicit none
  character(len=16) :: mode
  integer :: n
  call get_command_argument(1, mode)
  n = command_argument_count()
  allocate(density(10))
  if (mode == 'index') call deposit(1900000000 + n)
  if (mode == 'file') open(10, file='grid.dat', status='old') ! @file
  if (mode == 'error') error stop 'no convergence' ! @error
  if (mode == 'stop') stop 3 ! @stop
  if (mode == 'worker') then
    !$omp parallel num_threads(2)
    call smooth(500000 * n)
    !$omp end parallel
  end if
  print *, density(1)
end program
