// Read points from standard input, and print each one's log-density and gradient.
//
//     fastbode export-c model.npz --name model -o model.c
//     cc -O2 -c model.c && c++ score.cpp model.o -o score
#include <iostream>
#include <vector>

extern "C" int model_dim(void);
extern "C" double model_grad_logpdf(const double *x, double *gradient);

int main() {
    std::vector<double> x(model_dim()), gradient(x.size());
    std::cout.precision(9);
    for (;;) {
        for (double &value : x)
            if (!(std::cin >> value)) return &value != x.data() || !std::cin.eof();
        std::cout << model_grad_logpdf(x.data(), gradient.data());
        for (double slope : gradient) std::cout << ' ' << slope;
        std::cout << '\n';
    }
}
