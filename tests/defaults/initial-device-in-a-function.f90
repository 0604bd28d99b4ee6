! A region's only statement depends on a function that the compiler folds away.
! build: -O2 -g -fopenmp -foffload=disable
! stops: `omp_is_initial_device` at initial-device-in-a-function.f90:9
module places
  use omp_lib
contains
  logical function is_away()
    !$omp declare target
    is_away = .not. omp_is_initial_device()
  end function
end module

program main
  use places
  logical :: was_away = .false.
  !$omp target map(tofrom: was_away)
  if (is_away()) was_away = .true.
  !$omp end target
  if (was_away .neqv. omp_get_num_devices() > 0) stop 1
end program
