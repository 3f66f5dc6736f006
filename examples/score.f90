! `score` reads points from standard input, and prints each one's log-density and gradient.
! `score N SEED` prints N draws, each after its log-density.
!
!     fastbode export-c model.npz --name model -o model.c --fortran model_module.f90
!     cc -O3 -march=native -c model.c && gfortran model_module.f90 score.f90 model.o -o score
program main
    use model_module
    implicit none

    select case (command_argument_count())
    case (0)
        call score()
    case (2)
        call draw(int(argument(1), c_size_t), argument(2))
    case default
        error stop "usage: score [N SEED]"
    end select

contains

    integer(c_int64_t) function argument(position)
        integer, intent(in) :: position
        character(32) :: text

        call get_command_argument(position, text)
        read (text, *) argument
    end function

    subroutine score()
        real(c_double), allocatable :: x(:), gradient(:)
        real(c_double) :: log_density
        integer :: status

        allocate (x(model_dim()), gradient(model_dim()))
        do
            read (*, *, iostat=status) x
            if (status > 0) error stop "the input is not a number"
            if (status < 0) exit
            log_density = model_grad_logpdf(x, gradient)
            print *, log_density, gradient
        end do
    end subroutine

    subroutine draw(n, seed)
        integer(c_size_t), intent(in) :: n
        integer(c_int64_t), intent(in) :: seed
        real(c_double), allocatable :: draws(:, :), log_densities(:)
        integer(c_size_t) :: i

        if (n < 0) error stop "N is negative"
        allocate (draws(model_dim(), n), log_densities(n))
        if (model_rvs(seed, n, draws) /= 0) error stop "could not draw"
        call model_logpdf_batch(n, draws, log_densities)
        do i = 1, n
            print *, log_densities(i), draws(:, i)
        end do
    end subroutine
end program
