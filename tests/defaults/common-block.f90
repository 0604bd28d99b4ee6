! A routine reads an array in a common block which is not `declare create`.
! build: -O2 -g -fopenacc -foffload=disable
! stops: `grid_`, which is not `declare target`
! unlinked: has been referenced in offloaded code
real function total(n)
  !$acc routine seq
  common /grid/ widths(100)
  total = sum(widths(1:n))
end function

program main
  real, external :: total
  !$acc routine(total) seq
  common /grid/ widths(100)
  widths = 2
  n = 50 + command_argument_count()
  !$acc serial copyout(seen)
  seen = total(n)
  !$acc end serial
  if (seen /= 100) stop 1
end program
