module shapes
  implicit none
  type shape
    integer :: id = 1
  end type
  type, extends(shape) :: disc
    real(8) :: radius = 4
  end type
  integer, parameter :: sp = kind(1.0), dp = kind(1d0)
  integer :: nstep = 12, hidden = 5
  real(8), allocatable :: field(:, :)
end module
