module shapes
  implicit none
  type shape
    integer :: id = 1
  end type
  type, extends(shape) :: disc
    real(8) :: radius = 4
  end type
  integer :: nstep = 12, hidden = 5
  real(8), allocatable :: field(:, :)
end module
