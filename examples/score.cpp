// `score` reads points from standard input, and prints each one's log-density and gradient.
// `score N SEED` prints N draws, each after its log-density.
//
//     fastbode export-c model.npz --name model -o model.c --header model.h
//     cc -O3 -march=native -c model.c && c++ -I. score.cpp model.o -o score
#include <cstdio>
#include <iostream>
#include <string>
#include <vector>

#include "model.h"

static void print(double log_density, const double *values) {
    std::cout << log_density;
    for (int j = 0; j < model_dim(); j++) std::cout << ' ' << values[j];
    std::cout << '\n';
}

static int score() {
    std::vector<double> x(model_dim()), gradient(x.size());
    for (;;) {
        for (double &value : x) // not std::cin, which refuses the "nan" that is a table model's gap
            if (std::scanf("%lf", &value) != 1) return &value != x.data() || !std::feof(stdin);
        print(model_grad_logpdf(x.data(), gradient.data()), gradient.data());
    }
}

static int draw(size_t n, uint64_t seed) {
    std::vector<double> log_densities(n), draws(n * model_dim());
    if (model_rvs(seed, n, draws.data()) != 0) {
        std::cerr << "could not draw\n";
        return 1;
    }
    model_logpdf_batch(n, draws.data(), log_densities.data());
    for (size_t i = 0; i < n; i++) print(log_densities[i], &draws[i * model_dim()]);
    return 0;
}

int main(int argc, char **argv) {
    std::cout.precision(17);
    if (argc == 1) return score();
    if (argc == 3) return draw(std::stoull(argv[1]), std::stoull(argv[2]));
    std::cerr << "usage: score [N SEED]\n";
    return 1;
}
