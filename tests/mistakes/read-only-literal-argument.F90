! expect: read-only
! `kernels` copies the scalar `width` back, and its actual argument is a literal.
program literal
  implicit none
  real(8) :: row(64)

  row = 1
  call clear_edge(row, 3)
  print *, sum(row)
  if (sum(row) /= 61) stop 1
end program

! Sets the first cells to zero. It only reads width.
subroutine clear_edge(row, width)
  implicit none
  real(8) :: row(64)
  integer :: width
  integer :: i

#ifdef FIXED
  !$acc kernels copyin(width)
#else
  !$acc kernels ! <- here
#endif
  do i = 1, width
    row(i) = 0
  end do
  !$acc end kernels
end subroutine
