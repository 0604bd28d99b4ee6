! A routine that a region calls writes a module variable, which the region maps but which is not `declare target`.
! build: -O0 -g -fopenmp -foffload=disable
! stops: `calls`, which is not `declare target`
! unlinked: calls
module physics
  integer :: calls = 0
contains
  subroutine count_call()
    !$omp declare target
    calls = calls + 1
  end subroutine
end module

program main
  use physics
  !$omp target map(tofrom: calls)
  call count_call()
  !$omp end target
  print '(i0)', calls
  if (calls /= 1) stop 1
end program
