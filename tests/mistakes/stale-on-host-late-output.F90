! expect: stale-on-host
! The last output of a long, queued time loop lacks its update.
program late
  implicit none
  integer, parameter :: n = 30, steps = 2000, every = 20
  real(8), allocatable :: u(:,:), v(:,:)
  real(8) :: seen
  integer :: step

  allocate(u(n, n), v(n, n))
  u = 0
  !$acc enter data copyin(u) create(v)
  do step = 1, steps
    call advance(u, v, n, 1d0)
    call advance(v, u, n, 0d0)
    if (mod(step, every) == 0 .and. step < steps) then
      !$acc update self(u) async
      !$acc wait
      seen = sum(u)
    end if
  end do
  !$acc wait
#ifdef FIXED
  !$acc update self(u)
#endif
  seen = sum(u) ! <- here
  !$acc exit data delete(u, v)
  print *, seen
  if (seen /= steps * n * n) stop 1
contains
  subroutine advance(old, new, m, rise)
    integer :: m, i, j
    real(8) :: old(m, m), new(m, m), rise
    !$acc parallel loop collapse(2) async present(old, new)
    do j = 1, m
      do i = 1, m
        new(i, j) = old(i, j) + rise
      end do
    end do
  end subroutine
end program
