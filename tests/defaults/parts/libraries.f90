! Its region needs the device's libm, libgfortran and, through wide-atomic.c, libatomic.
program main
  interface
    integer function exchanged() bind(c)
      !$omp declare target
    end function
  end interface
  real :: x, y
  integer :: old
  x = command_argument_count()
  !$omp target map(from: y, old)
  y = cosh(x)
  old = exchanged()
  if (y < 0) error stop
  !$omp end target
  if (y /= 1 .or. old /= 7) stop 1
end program
