! expect: missing-wait
! Without `private`, the queued region copies `work` back into a frame that has returned.
! races too: the gangs share `work`.
program smooth
  implicit none
  real(8) :: a(200)
  integer :: pass

  a = 0
  !$acc data copy(a)
  do pass = 1, 3
    call step(a)
  end do
  !$acc wait
  !$acc end data
  print *, sum(a)
  if (sum(a) /= 1800) stop 1
end program

subroutine step(a)
  implicit none
  !GCC$ attributes noinline :: step
  real(8) :: a(200), work(32)
  integer :: i

#ifdef FIXED
  !$acc parallel loop present(a) private(work) async
#else
  !$acc parallel loop present(a) async ! <- here
#endif
  do i = 1, 200
    work = a(i)
    a(i) = work(1 + mod(i, 32)) + 3
  end do
end subroutine
