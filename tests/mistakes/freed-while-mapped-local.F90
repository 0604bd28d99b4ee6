! expect: freed-while-mapped
! The local array is deallocated at the end of the routine while it is still mapped.
! says: 1 error and
program twice
  implicit none
  character(len=16) :: text
  integer :: first

  call fill(first)
  write (text, '(i0)') first
  print '(a)', trim(text)
  if (first /= 5) stop 1
contains
  subroutine fill(first)
    integer, intent(out) :: first
    integer, allocatable :: work(:)
    allocate (work(1024), source=5)
    !$omp target enter data map(to: work)
    !$omp target map(from: first)
    first = work(1)
    !$omp end target
#ifdef FIXED
    !$omp target exit data map(delete: work)
#endif
  end subroutine ! <- here
end program
