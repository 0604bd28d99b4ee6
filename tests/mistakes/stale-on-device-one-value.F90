! expect: stale-on-device
! The host sets one inflow cell of an 8 MB field, and does not send it. Every later step reads the old value.
program inflow
  implicit none
  integer, parameter :: n = 100
  real(8), allocatable :: u(:,:,:), v(:,:,:)
  integer :: i, j, k, step

  allocate(u(0:n+1,n,n), v(0:n+1,n,n), source=0d0)
  !$acc enter data copyin(u, v)
  u(0,50,50) = 1
#ifdef FIXED
  !$acc update device(u)
#endif
  do step = 1, 20
    !$acc parallel loop collapse(3) present(u, v)
    do k = 1, n
      do j = 1, n
        do i = 1, n
          v(i,j,k) = v(i,j,k) + u(i-1,j,k) + u(i+1,j,k) ! <- here
        end do
      end do
    end do
  end do
  !$acc exit data copyout(v) delete(u)
  print *, 'inflow', v(1,50,50)
  if (v(1,50,50) /= 20) stop 1
end program
