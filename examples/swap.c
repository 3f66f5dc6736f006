/* `swap LIBRARY SEED` opens a model at run time, so a new fit needs no new build of this program. It reads rows from
 * standard input, draws the columns that are not given, and prints each row after its log-density.
 *
 *     cc -O2 swap.c -o swap -ldl
 *     fastbode export-c model.npz --name model -o model.c
 *     cc -O3 -march=native -shared -fPIC model.c -o model.so -lm
 *     ./swap ./model.so 0
 */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct {
    void *library;
    int (*dim)(void);
    double (*logpdf)(const double *x);
    int (*rvs)(uint64_t seed, size_t n, double *out);
} Model;

/* The casts are POSIX's way to store a function's address. */
static int open_model(Model *model, const char *path) {
    return (model->library = dlopen(path, RTLD_NOW | RTLD_LOCAL)) &&
           (*(void **)&model->dim = dlsym(model->library, "model_dim")) &&
           (*(void **)&model->logpdf = dlsym(model->library, "model_logpdf")) &&
           (*(void **)&model->rvs = dlsym(model->library, "model_rvs"));
}

static int draw_rows(const Model *model, uint64_t seed) {
    const int dim = model->dim();
    double row[dim];
    for (;; seed++) {
        for (int j = 0; j < dim; j++)
            if (scanf("%lf", &row[j]) != 1) return j > 0 || !feof(stdin);
        if (model->rvs(seed, 1, row) != 0) return 1;
        printf("%.17g", model->logpdf(row));
        for (int j = 0; j < dim; j++) printf(" %.17g", row[j]);
        printf("\n");
    }
}

int main(int argc, char **argv) {
    Model model;
    if (argc != 3 || !open_model(&model, argv[1])) {
        fprintf(stderr, "%s\n", argc != 3 ? "usage: swap LIBRARY SEED" : dlerror());
        return 1;
    }
    const int failed = draw_rows(&model, strtoull(argv[2], NULL, 10));
    return dlclose(model.library) || failed;
}
