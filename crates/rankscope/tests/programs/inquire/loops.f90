! Parallel loops in which gfortran gives the last statement's line to other code too.
program loops
  implicit none
  integer :: i, j, k
  real(8) :: a(9, 9, 9), t
  a = 1
  !$omp parallel do collapse(2)
  do j = 1, 9
    do i = 1, 9
      a(i, j, 1) = i ! @collapsed
    end do
  end do
  !$omp parallel do private(t)
  do k = 1, 9
    do j = 1, 9
      do i = 1, 9
        t = i
        a(i, j, k) = t ! @nested
      end do
    end do
  end do
  t = 0
  !$omp parallel do schedule(dynamic) reduction(+:t)
  do j = 1, 9
    do i = 1, 9
      t = t + a(i, j, 1) ! @dynamic
    end do
  end do
  print '(f5.0)', t
end program
