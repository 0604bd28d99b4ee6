! `nowait` regions on present dummy arrays wait behind a long one, while their routine's frame is used again.
! flags: -O0
program chain
  use omp_lib
  implicit none
  integer, parameter :: n = 256
  real(8) :: a(n), b(n), start
  integer :: order, pass

  a = 1
  b = 0
  !$omp target data map(to: a) map(tofrom: b)
  ! A long first region keeps the others waiting.
  !$omp target depend(inout: order) private(start) nowait
  start = omp_get_wtime()
  do while (omp_get_wtime() < start + 0.1d0)
  end do
  !$omp end target
  do pass = 1, 20
    call add(b, a, n)
    call use_the_stack(pass)
  end do
  !$omp taskwait
  !$omp end target data
  print *, sum(b)
  if (any(b /= 20)) stop 1

contains
  subroutine add(y, x, m)
    integer, value :: m
    real(8) :: y(m), x(m)
    integer :: i
    !$omp target teams distribute parallel do depend(inout: order) nowait
    do i = 1, m
      y(i) = y(i) + x(i)
    end do
  end subroutine

  subroutine use_the_stack(k)
    integer, value :: k
    integer(8), volatile :: junk(512)
    junk = k
  end subroutine
end program
