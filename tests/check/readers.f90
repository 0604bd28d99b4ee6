! The device changes one element deep in a large array. The first argument says what then reads it, and a second one has
! it fetched before.
program readers
  implicit none
  integer, parameter :: n = 400
  real(8), allocatable :: a(:, :), b(:, :)
  character(20) :: way
  integer :: text, binary

  allocate(a(n, n), b(n, n), source=1d0)
  call get_command_argument(1, way)
  open(newunit=text, status='scratch')
  open(newunit=binary, status='scratch', form='unformatted')
  !$omp target data map(to: a)
  !$omp target
  a(217, 201) = 7.1d0
  !$omp end target
  !$omp target update from(a) if(command_argument_count() > 1)
  select case (way)
  case ('sum')
    b(1, 1) = sum(a) ! <- sum
  case ('assignment')
    b(:, :) = a ! <- assignment
  case ('matmul')
    b = matmul(a, a) ! <- matmul
  case ('reshape')
    b = reshape(a, [n, n], order=[2, 1]) ! <- reshape
  case ('cshift')
    b = cshift(a, 3) ! <- cshift
  case ('formatted')
    write(text, *) a(:, 201) ! <- formatted
  case ('unformatted')
    write(binary) a ! <- unformatted
  end select
  !$omp end target data
  print *, sum(b)
end program
