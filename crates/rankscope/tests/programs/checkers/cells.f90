! The cells are never deallocated, which the language does not ask for.
program mesh
  type cell
    real(8), allocatable :: values(:)
  end type
  type(cell), allocatable :: cells(:)
  real(8), pointer :: work(:)
  allocate(cells(5))
  do i = 1, 5
    allocate(cells(i)%values(10))
    allocate(work(10)) ! @lost
  end do
end program
