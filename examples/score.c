/* `score` reads points from standard input, and prints each one's log-density and gradient.
 * `score N SEED` prints N draws, each after its log-density.
 *
 *     fastbode export-c model.npz --name model -o model.c --header model.h
 *     cc -O3 -march=native -I. score.c model.c -o score -lm
 */
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

static void print(double log_density, const double *values) {
    printf("%.17g", log_density);
    for (int j = 0; j < model_dim(); j++) printf(" %.17g", values[j]);
    printf("\n");
}

static int score(void) {
    const int dim = model_dim();
    double x[dim], gradient[dim];
    for (;;) {
        for (int j = 0; j < dim; j++)
            if (scanf("%lf", &x[j]) != 1) return j > 0 || !feof(stdin);
        print(model_grad_logpdf(x, gradient), gradient);
    }
}

static int draw(size_t n, uint64_t seed) {
    double *draws = calloc(n, model_dim() * sizeof *draws), *log_densities = calloc(n, sizeof *log_densities);
    const int failed = !draws || !log_densities || model_rvs(seed, n, draws) != 0;
    if (failed) {
        fprintf(stderr, "could not draw\n");
    } else {
        model_logpdf_batch(n, draws, log_densities);
        for (size_t i = 0; i < n; i++) print(log_densities[i], draws + i * model_dim());
    }
    free(draws);
    free(log_densities);
    return failed;
}

int main(int argc, char **argv) {
    if (argc == 1) return score();
    if (argc == 3) return draw(strtoull(argv[1], NULL, 10), strtoull(argv[2], NULL, 10));
    fprintf(stderr, "usage: score [N SEED]\n");
    return 1;
}
