module fields
  implicit none
  type cell
    integer :: id
    real(8) :: mass
    real :: corner(0:1)
  end type
  type patch
    type(cell), allocatable :: cells(:)
    real(8), pointer :: view(:, :) => null()
    logical :: active = .true.
  end type
  integer, parameter :: order = 3
  integer(8) :: step = 12
  real(8), allocatable, target :: u(:, :)
  interface
    subroutine halt() bind(c)
    end subroutine
  end interface
contains
  subroutine relax(row, block, n, explicit, assumed, label, weight)
    real(8), intent(in) :: row(:), block(0:, -1:)
    integer, intent(in) :: n
    real(8), intent(in) :: explicit(n, 2), assumed(*)
    character(len=*), intent(in) :: label
    real, value :: weight
    real(8) :: automatic(2:n)
    complex(8) :: z
    integer(2) :: short
    integer :: total, limits(2)
    common /shared/ total, limits
    automatic = row(1) + explicit(2:, 1)
    z = cmplx(block(0, 0), weight, 8)
    short = int(-n, 2)
    total = n + len(label)
    limits = [n, -n]
    call halt()
    print *, automatic, z, short, assumed(1), label, row, block, n
  end subroutine
end module

program arrays
  use fields
  implicit none
  type(patch) :: part
  integer :: i, j, cube(2, -1:0, 3)
  integer, allocatable :: unused(:)
  character(len=6) :: title
  allocate (u(-2:3, 4), part%cells(2:3))
  forall (i=-2:3, j=1:4) u(i, j) = 10*i + j + command_argument_count()
  cube = reshape([(i, i=1, 12)], shape(cube))
  part%cells = [cell(1, 0.5d0, [1, 2]), cell(2, 1.5d0, [3, 4])]
  part%view => u(3:-2:-2, 2:3)
  title = 'relax'
  call drive(3 + command_argument_count())
  print *, cube, part%view, part%cells, title, allocated(unused)
contains
  subroutine drive(n)
    integer, intent(in) :: n
    call relax(u(1, :), u(::2, 2:), n, u, u, title, 0.25)
    step = step + n + cube(1, 0, 1)
  end subroutine
end program
