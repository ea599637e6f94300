! A function that prints is called from a print statement.
program units
  implicit none
  print *, noisy()
contains
  integer function noisy()
    print *, 'called' ! @inner
    noisy = 1
  end function
end program
