! expect: uninitialized
! One of three arrays of the same size is created where it should be copied in, and one statement reads all three.
! says: error[uninitialized]: `rho`
program restart
  implicit none
  integer, parameter :: n = 1000
  real(8), allocatable :: rho(:), theta(:), p(:)
  integer :: i

  allocate(rho(n), theta(n), p(n), source=2d0)
#ifdef FIXED
  !$acc enter data copyin(theta, p, rho)
#else
  !$acc enter data copyin(theta, p) create(rho)
#endif
  !$acc parallel loop default(present)
  do i = 1, n
    p(i) = p(i) + rho(i) * theta(i) ! <- here
  end do
  !$acc exit data copyout(p) delete(rho, theta)
  print *, 'p', p(n)
  if (p(n) /= 6) stop 1
end program
