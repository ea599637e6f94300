! One bad table entry sends a store far outside its array. Build it with -fopenmp.
module transport
contains
  subroutine spread(flux, neighbour)
    real(8) :: flux(256)
    integer :: neighbour(256), i
    !$omp target teams distribute parallel do map(to: neighbour) map(from: flux)
    do i = 1, 256
      flux(neighbour(i)) = 0.5d0 * i ! @here
    end do
  end subroutine
end module

program offload
  use transport
  real(8) :: flux(256)
  integer :: neighbour(256), i
  neighbour = [(i, i = 1, 256)]
  neighbour(166) = 400000000
  call spread(flux, neighbour)
  print *, sum(flux)
end program
