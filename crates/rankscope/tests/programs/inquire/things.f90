! Modules, descriptors and contained procedures, for a debugger that stops at the marked lines.
module mesh
  implicit none
  type :: particle
    real(8) :: mass
    integer :: cell(2)
  end type
  integer :: sweeps = 3
  real(8), allocatable :: density(:, :)
contains
  subroutine deposit(field, weight)
    real(8), intent(inout) :: field(:, :)
    real(8), intent(in) :: weight
    integer :: i
    !$omp parallel do
    do i = 1, size(field, 2)
      field(1, i) = field(1, i) + weight ! @parallel
    end do
  end subroutine

  real(8) function total(values)
    real(8), intent(in) :: values(:)
    total = sum(values)
  end function

  integer function offset(n, by, name)
    integer, intent(in) :: n
    integer, value :: by
    character(*), intent(in) :: name
    offset = n + 10 * by + 100 * len(name)
  end function
end module

program things
  use mesh
  implicit none
  type(particle) :: swarm(3)
  character(8) :: name = 'heat'
  logical :: done = .false.
  complex(8) :: wave = (1, 2)
  integer :: i, j
  allocate(density(0:3, 5))
  do j = 1, 5
    do i = 0, 3
      density(i, j) = 10 * j + i ! @fill
    end do
  end do
  swarm = [(particle(0.5d0 * i, [i, -i]), i = 1, 3)]
  call deposit(density, 0.5d0)
  call report(offset(1, 2, name))
  print *, total(density(:, 1)), swarm(2)%mass, name, done, wave, sweeps ! @end
contains
  subroutine report(code)
    integer, intent(in) :: code
    print *, code, j ! @contained
  end subroutine
end program
