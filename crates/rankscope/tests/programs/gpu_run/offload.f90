! OpenACC or OpenMP, as it is compiled. The argument chooses what goes wrong.
program transport
  implicit none
  character(16) :: mode
  integer :: i, neighbour(256)
  real(8), allocatable :: flux(:)
  call get_command_argument(1, mode)
  allocate(flux(256))
  neighbour = [(i, i = 1, 256)]
  if (mode == 'wild') neighbour(166) = 400000000
  if (mode == 'absent') then
    !$acc parallel loop present(flux) ! @absent
    do i = 1, 256
      flux(i) = 0
    end do
  end if
  !$acc parallel loop copyin(neighbour) copyout(flux) ! @acc
  !$omp target teams distribute parallel do map(to: neighbour) map(from: flux) ! @omp
  do i = 1, 256
    flux(neighbour(i)) = 0.5d0 * i ! @wild
  end do
  print *, sum(flux)
end program
