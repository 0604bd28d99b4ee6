! expect: mismatch
! The host changes the inflow at each step, and never sends it.
! says: `u`: the results differ in run 2 of this region: `u(1, 3)` is 4.0 on the host and 3.0 on the device
! says: 4 of 32 values differ
! says: `inflow(1)` was 2.0 on the host and 1.0 on the device
! says: `!$acc update device(inflow)`
program missing_update
  implicit none
  real(8), allocatable :: u(:, :), inflow(:)
  integer :: step, i
  allocate(u(4, 3:10), inflow(4), source=1d0)
  !$acc data copy(u) copyin(inflow)
  do step = 1, 3
    inflow = step
#ifdef FIXED
    !$acc update device(inflow)
#endif
    !$acc parallel loop present(u, inflow) ! <- here
    do i = 1, 4
      u(i, 3) = u(i, 3) + inflow(i)
    end do
  end do
  !$acc end data
  if (u(1, 3) /= 7) stop 1
end program
