! expect: stale-on-device
! A local array is created on the device, filled on the host, and read on the device. The routine is called twice.
! says: 1 error and
module column
  implicit none
contains
  real(8) function depth(n)
    integer, value :: n
    real(8) :: layer(n), total
    integer :: i
    !$acc enter data create(layer)
    layer = 1
#ifdef FIXED
    !$acc update device(layer)
#endif
    total = 0
    !$acc parallel loop present(layer) reduction(+: total)
    do i = 1, n
      total = total + layer(i) ! <- here
    end do
    !$acc exit data delete(layer)
    depth = total
  end function
end module

program twice
  use column
  implicit none
  real(8) :: a, b

  a = depth(1000)
  b = depth(1000)
  print *, a, b
  if (a /= 1000 .or. b /= 1000) stop 1
end program
