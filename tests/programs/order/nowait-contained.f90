! gfortran maps loop counters, static chains and whole frames for a `nowait` region. Nothing may come back to them once
! their routine has returned.
! flags: -O0
module routines
  implicit none
  integer :: order
contains
  subroutine with_a_helper(a, n, by)
    integer, value :: n, by
    real(8) :: a(n)
    integer :: amount
    call choose()
    !$omp target map(tofrom: a) depend(inout: order) nowait
    a = a + amount
    !$omp end target
  contains
    subroutine choose()
      amount = by
    end subroutine
  end subroutine
end module

program contained
  use routines
  implicit none
  integer, parameter :: n = 20000
  real(8), allocatable :: field(:), weight(:)
  integer :: step

  allocate(field(n), source=0d0)
  allocate(weight(n), source=2d0)
  !$omp target data map(tofrom: field) map(to: weight)
  do step = 1, 5
    call with_counters(field)
    call watch_the_stack()
    call with_the_chain(field)
    call watch_the_stack()
    call with_a_helper(field, n, step)
    call watch_the_stack()
  end do
  !$omp end target data
  if (any(field /= 35)) stop 1

contains
  subroutine with_counters(a)
    real(8) :: a(n / 100, 100)
    integer :: i, k
    !$omp target teams distribute parallel do simd collapse(2) depend(inout: order) nowait
    do k = 1, 100
      do i = 1, n / 100
        a(i, k) = a(i, k) + weight(i)
      end do
    end do
  end subroutine

  subroutine with_the_chain(a)
    real(8) :: a(:)
    !$omp target depend(inout: order) nowait
    a = a + weight
    !$omp end target
  end subroutine

  subroutine watch_the_stack()
    integer, volatile :: mine(1024)
    mine = -1
    !$omp taskwait
    if (any(mine /= -1)) stop 2
  end subroutine
end program
