! Compiled under several names, so that dwz finds types to share. A main program in C passes no result.
subroutine NAME(result) bind(c)
  type cell_type
    integer :: first(3), second(4), third(5), fourth(6)
    real :: fifth(2, 3)
  end type
  type(cell_type) :: cell
  integer :: result, a(3), k
  common /block/ k
  a = [1, 2, 3]
  cell%first = a
  result = cell%first(2) + k
end
