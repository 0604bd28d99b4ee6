! Attaching a component sends its bounds too, so it may be allocated, or pointed elsewhere, after its parent was mapped.
program late_components
  implicit none
  type field
    integer :: id = 7
    real(8), pointer :: v(:) => null()
    integer, allocatable :: a(:, :)
  end type
  type(field), save :: q
  real(8), target, save :: pool(100) = 2
  integer :: round

  !$acc enter data copyin(q)

  ! Allocated late, and then again. The allocator may well give the same address.
  do round = 1, 3
    allocate(q%v(-round:97), source=2d0)
    allocate(q%a(round:4, 0:round))
    q%a = 1
    !$acc enter data copyin(q%v, q%a)
    call expect_v(-round, 97)
    call expect_a(round)
    !$acc exit data delete(q%v, q%a)
    deallocate(q%v, q%a)
  end do

  ! In a region, and allocated by assignment.
  q%a = reshape([1, 1, 1, 1, 1, 1, 1, 1], [4, 2])
  !$acc data copyin(q%a)
  !$acc serial present(q) copyout(round)
  round = size(q%a, 1) * 100 + sum(q%a)
  !$acc end serial
  !$acc end data
  if (round /= 408) error stop 1

  ! A bare `attach`, for which GCC passes no descriptor. The second has the same address, and other bounds.
  !$acc enter data copyin(pool)
  q%v => pool(11:30)
  !$acc enter data attach(q%v)
  call expect_v(1, 20)
  q%v(5:) => pool(11:50:2)
  !$acc enter data attach(q%v)
  call expect_v(5, 24)

  ! The parent comes back with the host's bounds.
  q%v => pool
  !$acc exit data detach(q%v) finalize
  !$acc exit data copyout(q) delete(pool)
  if (q%id /= 7 .or. size(q%v) /= 100 .or. .not. associated(q%v, pool)) error stop 2

contains
  subroutine expect_v(lower, upper)
    integer, value :: lower, upper
    integer :: seen(3), i
    !$acc serial present(q) copyout(seen)
    seen = [lbound(q%v, 1), ubound(q%v, 1), 0]
    do i = seen(1), seen(2)
      seen(3) = seen(3) + int(q%v(i))
    end do
    !$acc end serial
    if (any(seen /= [lower, upper, 2 * (upper - lower + 1)])) error stop 3
  end subroutine

  subroutine expect_a(n)
    integer, value :: n
    integer :: seen(3)
    !$acc serial present(q) copyout(seen)
    seen = [lbound(q%a, 1), ubound(q%a, 2), sum(q%a)]
    !$acc end serial
    if (any(seen /= [n, n, (5 - n) * (n + 1)])) error stop 4
  end subroutine
end program
