/* Read points from standard input, and print each one's log-density and gradient.
 *
 *     fastbode export-c model.npz --name model -o model.c
 *     cc -O2 score.c model.c -o score -lm
 */
#include <stdio.h>

int model_dim(void);
double model_grad_logpdf(const double *x, double *gradient);

int main(void) {
    const int dim = model_dim();
    double x[dim], gradient[dim];
    for (;;) {
        for (int j = 0; j < dim; j++)
            if (scanf("%lf", &x[j]) != 1) return j > 0 || !feof(stdin);
        printf("%.9g", model_grad_logpdf(x, gradient));
        for (int j = 0; j < dim; j++) printf(" %.9g", gradient[j]);
        printf("\n");
    }
}
