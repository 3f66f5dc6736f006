! Read points from standard input, and print each one's log-density and gradient.
!
!     fastbode export-c model.npz --name model -o model.c
!     cc -O2 -c model.c && gfortran score.f90 model.o -o score
program score
    use, intrinsic :: iso_c_binding, only: c_double, c_int
    implicit none
    interface
        integer(c_int) function model_dim() bind(c)
            import
        end function
        real(c_double) function model_grad_logpdf(x, gradient) bind(c)
            import
            real(c_double), intent(in) :: x(*)
            real(c_double), intent(out) :: gradient(*)
        end function
    end interface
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
end program
