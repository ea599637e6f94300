! Lines such as `!? EXPRESSION => TEXT` say what --print must give. `...` at the end matches any rest.
! Those that start with `!g` hold for gfortran alone, and those with `!f` for flang 19.
program fortran
  use shapes, only: shape, disc, field, sp, steps => nstep
  implicit none
  type link
    integer :: id
    type(link), pointer :: next => null()
  end type
  integer :: a(10, 2), i
  integer, allocatable :: spare(:)
  character(len=:), allocatable :: deferred
  character(len=40) :: padded
  class(shape), allocatable :: one, many(:)
  class(*), allocatable :: anything
  type(disc), target :: discs(3)
  real(8), pointer :: radii(:), nowhere
  type(link), target :: ring
  logical :: flags(3)
  character(len=8) :: names(3)
  integer, allocatable :: empty(:)
  integer, parameter :: own = 4
  real(sp) :: tenth
  tenth = 0.1_sp
  !g tenth == 0.1_sp .and. tenth == 0.1_own .and. tenth /= 0.1_dp => .true.
  !? tenth == 0.1_4 .and. tenth == 0.1_real32 .and. tenth /= 0.1_8 => .true.
  !? tenth == 0.1_other => <the debug info does not say which kind `other` is; write `_4` or `_8`>
  a = reshape([(i, i=1, 20)], [10, 2])
  !? a(2:10:4, :) => [2, 6, 10, 12, 16, 20] (bounds 1:3,1:2)
  !? A(3:1:-1, 2) => [13, 12, 11]
  !? a(11, 1) => <index 11 is outside the bounds 1:10>
  !? a(1) => <the array has rank 2, so give that many subscripts>
  !? sum(a(:, 1)) + count(a > 18 .or. a .eq. 1) - 2**3 => 50
  !? -2**2 + mod(7, 4) + 1.5d0 => 0.5
  allocate (field(0:99, -1:1), source=2d0)
  field(7, 0) = sqrt(1 - field(0, 0))
  !? field => [2, 2, 2, ...] (bounds 0:99,-1:1; from 2 to 2; 1 NaN at (7,0))
  !? lbound(field) => [0, -1]
  !? ubound(field, 2) + size(field, 1) => 101
  !? any(isnan(field)) .and. .not. allocated(spare) => .true.
  !? spare => <not allocated>
  !g steps => 12
  !? hidden => 5
  names = 'x'
  allocate (empty(5:3))
  !g len(names) => 8
  !g lbound(empty, 1) + ubound(empty, 1) => 1
  !? 100000_int64 * 100000 => 10000000000
  deferred = 'grown'
  padded = 'it''s'
  !? deferred => 'grown'
  !? deferred(2:3) == 'ro' => .true.
  !? padded => 'it\'s' (length 40)
  allocate (disc :: one, many(2))
  allocate (anything, source=2.5d0)
  many(2)%id = 8
  !g one => disc(id = 1, radius = 4)
  !g one%radius + one%id => 5
  !g many(2) => disc(id = 8, radius = 4)
  !g anything => 2.5
  discs%radius = [1, 2, 3]
  radii => discs%radius
  nullify (nowhere)
  !g discs(2:)%radius => [2, 3]
  !g radii => [1, 2, 3]
  !f radii => <unknown: the debug info does not give the array's strides>
  !? associated(nowhere) => .false.
  ring = link(3, ring)
  !g ring%next%next%id => 3
  !g ring => link(id = 3, next = link(id = 3, next = link(id = 3, next = link(id = 3, next = (...)))))
  flags = [.true., .false., .true.]
  !? flags => [.true., .false., .true.]
  call inner(a(2, :), a, 'label')
  print *, steps, allocated(spare)
contains
  subroutine inner(row, assumed, text, extra)
    integer, intent(in) :: row(0:), assumed(10, *)
    character(len=*), intent(in) :: text
    integer, intent(in), optional :: extra
    !g row => [2, 12] (bounds 0:1)
    !g assumed(3, 2) => 13
    !g size(assumed) => <unknown: the array's size>
    !g text => 'label'
    !g present(extra) => .false.
    if (row(0) + assumed(1, 1) + len(text) > 0 .and. .not. present(extra)) call abort()
  end subroutine
end program
