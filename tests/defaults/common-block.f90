! A routine reads an array in a common block which is not `declare target`.
! build: -O2 -g -fopenmp -foffload=disable
! stops: `grid_`, which is not `declare target`
! unlinked: has been referenced in offloaded code
real function total(n)
  !$omp declare target
  common /grid/ widths(100)
  total = sum(widths(1:n))
end function

program main
  common /grid/ widths(100)
  widths = 2
  n = 50 + command_argument_count()
  !$omp target map(from: seen)
  seen = total(n)
  !$omp end target
  if (seen /= 100) stop 1
end program
