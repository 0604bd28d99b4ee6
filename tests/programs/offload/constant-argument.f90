! `kernels` copies a dummy argument in and out, although its actual argument is a constant in read-only memory.
! flags: -fno-inline -fno-ipa-cp -fno-ipa-sra
! devices: twin ptx
! run: -- read
! run: -- written
! stops: the host has no such memory
program main
  character(8) :: how
  integer :: row(64)
  call get_command_argument(1, how)
  call fill(row, 3, [1, 2], how == 'written')
  if (any(row /= 5)) stop 1
end program

subroutine fill(row, width, steps, is_written)
  integer :: row(64), width, steps(2)
  logical :: is_written
  !$acc kernels
  do i = 1, 64
    row(i) = width + steps(2)
  end do
  if (is_written) width = 4
  !$acc end kernels
end subroutine
