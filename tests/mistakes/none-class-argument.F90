! expect: none
! The `class` container that gfortran maps with the object is a temporary in each caller's frame.
module surfaces
  implicit none
  type surface
    real(8) :: height(100) = 1
  contains
    procedure :: to_device, off_device
  end type
contains
  subroutine to_device(self)
    class(surface), intent(inout) :: self
    !$acc enter data copyin(self)
  end subroutine

  subroutine off_device(self)
    class(surface), intent(inout) :: self
    !$acc exit data copyout(self)
  end subroutine

  subroutine finish(s)
    type(surface), intent(inout) :: s
    call s%off_device()
  end subroutine
end module

program bound
  use surfaces
  implicit none
  type(surface), save :: s

  call s%to_device()
  !$acc serial present(s)
  s%height(1) = 2
  !$acc end serial
  call finish(s)
  if (s%height(1) /= 2) stop 1
  print *, 'back'
end program
