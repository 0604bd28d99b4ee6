! Combined loops that are filled, on assumed-shape arrays and with reductions on dummy arguments.
program filled
  implicit none
  real(8), allocatable :: u(:, :), v(:, :)
  real(8) :: total, largest
  integer :: n
  do n = 0, 120, 15
    allocate(u(0:n + 1, -1:n), v(0:n + 1, -1:n))
    u = 1; v = -1
    call smooth(u, v, n)
    if (any(v(1:n, 0:n - 1) /= 4) .or. count(v == -1) /= 4 * n + 4) stop 1
    total = 2; largest = 0
    call measure(v, n, total, largest)
    if (total /= 2 + 4 * n * n .or. largest /= merge(4 * n, 0, n > 0)) stop 2
    deallocate(u, v)
  end do
  print '(a)', 'ok'
contains
  subroutine smooth(u, v, n)
    real(8) :: u(0:, 0:), v(0:, 0:), near(4)
    integer :: n, i, j
    !$omp target teams distribute parallel do collapse(2) private(near)
    do j = 1, n
      do i = 1, n
        near = [u(i - 1, j), u(i + 1, j), u(i, j - 1), u(i, j + 1)]
        v(i, j) = sum(near)
      end do
    end do
  end subroutine

  subroutine measure(v, n, total, largest)
    real(8) :: v(0:, 0:), total, largest
    integer :: n, i, j
    !$omp target teams distribute parallel do collapse(2) reduction(+: total) reduction(max: largest)
    do j = 1, n
      do i = 1, n
        total = total + v(i, j)
        largest = max(largest, i * v(i, j))
      end do
    end do
  end subroutine
end program
