! expect: race
! A scalar is firstprivate in `acc parallel`, so without a reduction clause its result never arrives.
! says: `reduction(max: peak)`
program lost_reduction
  implicit none
  integer, parameter :: n = 256
  real :: speed(n), peak
  integer :: i
  speed = [(real(i), i = 1, n)]
  peak = 0
#ifdef FIXED
  !$acc parallel loop copyin(speed) reduction(max: peak)
#else
  !$acc parallel loop copyin(speed)
#endif
  do i = 1, n
    peak = max(peak, speed(i)) ! <- here
  end do
  print *, peak
  if (peak /= n) stop 1
end program
