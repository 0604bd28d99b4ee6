! One routine starts `nowait` constructs on different arrays. Its hidden pointers and descriptors have the same
! addresses each time, and are overwritten while the constructs still wait.
! flags: -O0
module routines
  use omp_lib
  implicit none
  integer :: gate
  real(8), pointer :: current(:)
contains
  subroutine hold_back()
    real(8) :: start
    !$omp target depend(out: gate) private(start) nowait
    start = omp_get_wtime()
    do while (omp_get_wtime() < start + 0.05d0)
    end do
    !$omp end target
  end subroutine

  subroutine explicit_shape(a, n, by)
    integer :: n, by, i
    real(8) :: a(n)
    !$omp target map(tofrom: a) depend(in: gate) nowait
    do i = 1, n
      a(i) = a(i) + by
    end do
    !$omp end target
  end subroutine

  subroutine assumed_shape(a, n, by)
    integer :: n, by
    real(8) :: a(:)
    !$omp target map(tofrom: a) depend(in: gate) nowait
    if (size(a) == n) a = a + by
    !$omp end target
  end subroutine

  subroutine allocatable_dummy(a, by)
    integer :: by
    real(8), allocatable :: a(:)
    !$omp target map(tofrom: a) depend(inout: gate) nowait
    a(:) = a + by
    !$omp end target
  end subroutine

  subroutine through_a_module_pointer(by)
    integer :: by
    !$omp target map(tofrom: current) depend(in: gate) nowait
    current = current + by
    !$omp end target
  end subroutine

  subroutine there_and_back(a, by)
    integer :: by
    real(8) :: a(:)
    !$omp target enter data map(to: a) depend(inout: gate) nowait
    !$omp target depend(inout: gate) nowait
    a = a + by
    !$omp end target
    !$omp target update from(a) depend(inout: gate) nowait
    !$omp target exit data map(delete: a) depend(inout: gate) nowait
  end subroutine

  subroutine use_the_stack(k)
    integer, value :: k
    integer(8), volatile :: junk(512)
    junk = k
  end subroutine
end module

program frames
  use routines
  implicit none
  integer, parameter :: columns = 8
  real(8), target :: a(100, columns)
  real(8), allocatable :: b(:)
  integer :: way, j

  do way = 1, 4
    a = 0
    call hold_back()
    do j = 1, columns
      current => a(:10 * j, j)
      if (way == 1) call explicit_shape(a(:, j), 10 * j, j)
      if (way == 2) call assumed_shape(a(:10 * j, j), 10 * j, j)
      if (way == 3) call through_a_module_pointer(j)
      if (way == 4) call there_and_back(a(:10 * j, j), j)
      call use_the_stack(j)
    end do
    !$omp taskwait
    do j = 1, columns
      if (any(a(:10 * j, j) /= j) .or. any(a(10 * j + 1:, j) /= 0)) stop way
    end do
  end do

  allocate(b(50), source=0d0)
  call hold_back()
  do j = 1, columns
    call allocatable_dummy(b, j)
    call use_the_stack(j)
  end do
  !$omp taskwait
  if (any(b /= columns * (columns + 1) / 2)) stop 5
end program
