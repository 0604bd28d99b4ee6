! gfortran drops `depend` from combined constructs, which must keep their order all the same.
! flags: -static-libgfortran
program combined
  implicit none
  integer, save :: a(64), token, seen
  integer :: i, step

  a = 0
  !$omp target enter data map(to: a)
  do step = 1, 4
    call slow_double(a)
    !$omp target teams distribute parallel do depend(inout: token) nowait
    do i = 1, size(a)
      a(i) = a(i) + 1
    end do
  end do
  !$omp taskwait depend(in: token)
  !$omp target update from(a)
  if (any(a /= 15)) stop 1

  ! After a host task, and before one.
  !$omp parallel num_threads(2)
  !$omp single
  !$omp task depend(out: token)
  call linger(5000000)
  a = 7
  !$omp end task
  !$omp target parallel do depend(inout: token) map(always, tofrom: a) nowait
  do i = 1, size(a)
    call linger(5000)
    a(i) = a(i) + 1
  end do
  !$omp task depend(in: token)
  seen = sum(a)
  !$omp end task
  !$omp end single
  !$omp end parallel
  if (seen /= 8 * size(a)) stop 2

contains
  subroutine linger(count)
    !$omp declare target
    integer, value :: count
    integer, volatile :: k
    k = 0
    do while (k < count)
      k = k + 1
    end do
  end subroutine

  subroutine slow_double(b)
    integer :: b(64), j
    !$omp target depend(inout: token) nowait
    do j = 1, size(b)
      call linger(5000)
      b(j) = 2 * b(j)
    end do
    !$omp end target
  end subroutine
end program
