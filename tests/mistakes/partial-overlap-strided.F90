! expect: partial-overlap
! Some rows of a mapped array are passed on, and GCC maps them as if they were contiguous.
! says: contiguous
module rows
  implicit none
contains
  subroutine fill(f)
    real(8), intent(inout) :: f(:,:)
    integer :: i, j
    !$acc parallel loop collapse(2) present(f) ! <- here
    do j = 1, size(f, 2)
      do i = 1, size(f, 1)
        f(i,j) = 1
      end do
    end do
  end subroutine
end module

program strided
  use rows
  implicit none
  real(8), allocatable :: s(:,:)

  allocate(s(12,200), source=0d0)
  !$acc data copy(s)
#ifdef FIXED
  call fill(s(:,1:100))
#else
  call fill(s(5:10,:))
#endif
  !$acc end data
  print *, 'sum', sum(s)
  if (sum(s) /= 1200) stop 1
end program
