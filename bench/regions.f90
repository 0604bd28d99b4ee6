! 15,000 short regions, each of which maps a scratch array of 16 KB.
program scratch
  implicit none
  integer, parameter :: n = 2000, steps = 15000
  real(8), allocatable :: a(:), work(:)
  integer :: i, step

  allocate(a(n), work(n), source=0d0)
  !$omp target enter data map(to: a)
  do step = 1, steps
    !$omp target teams distribute parallel do map(alloc: work)
    do i = 1, n
      work(i) = 1
      a(i) = a(i) + work(i)
    end do
  end do
  !$omp target exit data map(from: a)
  if (a(n) /= steps) stop 1
end program
