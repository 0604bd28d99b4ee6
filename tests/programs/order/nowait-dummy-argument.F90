! A `nowait` region maps a dummy array. The hidden pointer beside it is in a frame that returns at once.
! flags: -O0
module steps
  implicit none
contains
  subroutine push(a, n)
    integer, value :: n
    real(8) :: a(n)
    integer :: i
    !$omp target teams distribute parallel do map(tofrom: a) depend(inout: a) nowait
    do i = 1, n
      a(i) = a(i) + 1
    end do
  end subroutine

  subroutine other_work(k)
    integer, value :: k
    integer, volatile :: work(500)
    work = -k
  end subroutine
end module

program overlap
  use steps
  implicit none
  real(8) :: a(1000)
  integer :: step

  a = 0
  do step = 1, 20
    call push(a, size(a))
    call other_work(step)
  end do
  !$omp taskwait
  print *, nint(a(1000))
  if (any(a /= 20)) stop 1
end program
