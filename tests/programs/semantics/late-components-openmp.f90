! As in OpenACC, a component that is mapped after its parent brings its bounds along.
program late_components
  implicit none
  type field
    integer, pointer :: v(:) => null()
  end type
  type(field), save :: q
  integer :: round, seen(2)

  !$omp target enter data map(to: q)
  do round = 1, 3
    allocate(q%v(-round:9), source=1)
    !$omp target enter data map(to: q%v)
    !$omp target map(from: seen)
    seen = [lbound(q%v, 1), sum(q%v)]
    !$omp end target
    !$omp target exit data map(release: q%v)
    if (any(seen /= [-round, 10 + round])) error stop 1
    deallocate(q%v)
  end do
end program
