! The hidden container or pointer of a dummy argument lies in a frame. Its data may leave from another frame, and what
! next lies at its address is mapped like any other variable.
! flags: -O0
module surfaces
  implicit none
  type surface
    real(8) :: height(100) = 1
  contains
    procedure :: to_device, off_device, raise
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

  subroutine raise(self)
    class(surface), intent(inout) :: self
    !$acc data present(self)
    call raise_all(self%height)
    !$acc end data
  end subroutine

  subroutine raise_all(height)
    real(8) :: height(:)
    !$acc serial present(height)
    height = height + 1
    !$acc end serial
  end subroutine

  subroutine enter_array(array)
    real(8) :: array(:)
    !$acc enter data copyin(array)
  end subroutine

  subroutine exit_array(array)
    real(8) :: array(:)
    !$acc exit data copyout(array)
  end subroutine

  ! Does one step, `depth` frames further down.
  recursive subroutine step(what, s, array, depth)
    character(*) :: what
    type(surface) :: s
    real(8) :: array(:)
    integer, value :: depth
    if (depth > 0) then
      call step(what, s, array, depth - 1)
    else if (what == 'enter') then
      call s%to_device()
      call enter_array(array)
    else if (what == 'raise') then
      call s%raise()
      call raise_all(array)
    else
      call s%off_device()
      call exit_array(array)
    end if
  end subroutine

  ! Maps every word of the stack below the caller on its own, and then all as one array.
  recursive subroutine use_the_stack(whole)
    logical, value :: whole
    integer(8) :: words(600)
    integer :: i
    if (whole) then
      !$acc serial copyout(words)
      words = 5
      !$acc end serial
    else
      do i = 1, size(words)
        !$acc serial copyout(words(i:i))
        words(i) = 5
        !$acc end serial
      end do
    end if
    if (any(words /= 5)) error stop 1
  end subroutine
end module

program class_arguments
  use surfaces
  use openacc
  implicit none
  type(surface), save :: s(0:3)
  real(8), save :: arrays(10, 0:3) = 1
  integer :: round, i, depth

  do round = 1, 3
    do i = 0, 3
      call step('enter', s(i), arrays(:, i), i / 2)
    end do
    if (round > 1) call use_the_stack(round == 2)
    do i = 0, 3
      do depth = 0, 2
        call step('raise', s(i), arrays(:, i), depth)
      end do
      call step('exit', s(i), arrays(:, i), 3 - i)
      if (acc_is_present(s(i)%height) .or. acc_is_present(arrays(:, i))) error stop 2
      if (any(s(i)%height /= 1 + 3 * round) .or. any(arrays(:, i) /= 1 + 3 * round)) error stop 3
    end do
  end do
end program
