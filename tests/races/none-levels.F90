! expect: none
! Gangs, workers and vector lanes hand rows to each other at the ends of their loops.
program levels
  implicit none
  integer, parameter :: n = 70
  real(8) :: a(n, n, 4), b(n, n, 4), edge(n, 4), total, row, unused
  complex(8) :: z
  integer :: i, j, k
  total = 0
  z = 0
  !$acc parallel loop gang num_workers(4) create(a) copyout(b, edge) reduction(+: total, z) private(unused)
  do k = 1, 4
    !$acc loop worker reduction(+: total, z) private(row)
    do j = 1, n
      !$acc loop vector
      do i = 1, n
        a(i, j, k) = i
      end do
      edge(j, k) = a(n, j, k)
      row = 0
      !$acc loop vector reduction(+: row)
      do i = 1, n
        row = row + a(n + 1 - i, j, k)
      end do
      total = total + row
      z = z + 1
    end do
    !$acc loop worker vector collapse(2)
    do j = 1, n
      do i = 1, n
        b(i, j, k) = a(j, i, k)
      end do
    end do
  end do
  print *, total, z
  if (total /= 4 * n * n * (n + 1) / 2 .or. any(edge /= n) .or. b(1, n, 4) /= n .or. z /= 4 * n) stop 1
end program
