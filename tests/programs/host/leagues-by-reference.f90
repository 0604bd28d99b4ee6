! Fortran passes the target's private scalars on by reference, which alone must not keep teams from running side by side.
! flags: -fno-inline
! run: OMP_NUM_THREADS=4
module work
  implicit none
contains
  real(8) function heavy(i, n)
    !$omp declare target
    integer, intent(in) :: i, n
    heavy = sqrt(real(mod(i, n), 8))
  end function

  integer function draw(counter)
    !$omp declare target
    integer, intent(inout) :: counter
    !$omp atomic capture
    counter = counter + 1
    draw = counter
    !$omp end atomic
  end function

  subroutine sweep(values, teams, n, total)
    use omp_lib
    real(8), intent(out) :: values(:), total
    integer, intent(out) :: teams(:)
    integer, intent(in) :: n
    integer :: i
    total = 0
    !$omp target teams distribute map(from: values, teams) reduction(+: total)
    do i = 1, size(values)
      values(i) = heavy(i, n)
      teams(i) = omp_get_num_teams()
      total = total + values(i)
    end do
  end subroutine
end module

program leagues
  use work
  implicit none
  real(8) :: values(1000), total
  integer :: teams(1000), drawn(50), next, i

  call sweep(values, teams, 16 + command_argument_count(), total)
  if (any(teams /= 4)) error stop 1
  if (abs(total - sum([(heavy(i, 16), i = 1, 1000)])) > 1d-6) error stop 2

  next = 0
  drawn = 0
  !$omp target teams distribute map(drawn)
  do i = 1, 50
    drawn(draw(next)) = 1
  end do
  if (any(drawn /= 1)) error stop 3
end program
