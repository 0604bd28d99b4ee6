! expect: uninitialized
! The weights are set on the host, but a private copy does not get them.
! says: `firstprivate(weights)`
program private_array
  implicit none
  integer, parameter :: n = 128
  real :: x(n), weights(4)
  integer :: i
  x = 1
  weights = 2
#ifdef FIXED
  !$acc parallel loop gang vector copy(x) firstprivate(weights)
#else
  !$acc parallel loop gang vector copy(x) private(weights)
#endif
  do i = 1, n
    if (x(i) < 0) weights(mod(i, 3) + 1) = 0
    x(i) = x(i) * weights(mod(i, 4) + 1) ! <- here
  end do
  print *, x(n)
  if (any(x /= 2)) stop 1
end program
