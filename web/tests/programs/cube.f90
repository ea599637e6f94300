! Each element tells its own indices.
program cube
  implicit none
  integer, allocatable :: a(:, :, :)
  integer :: i, j, k
  allocate(a(-1:4, 5, 3))
  forall (i = -1:4, j = 1:5, k = 1:3) a(i, j, k) = 100 * i + 10 * j + k
  print *, sum(a) ! @filled
end program
