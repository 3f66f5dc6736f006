/* A layer of a network on a tile, which has a row for each unit and a lane for each point. */

/* `height` outputs. A constant height lets the compiler keep their sums in vector registers. */
INLINE void dense_rows(int height, Lanes *RESTRICT in, long n_in, const float *RESTRICT matrix, long n_out,
                       Lanes *RESTRICT out) {
    const float *row = matrix + n_in * n_out;
    Lanes a, b, c, d;
    IN_REGISTERS EACH_LANE
        a[lane] = row[0], b[lane] = row[1 % height], c[lane] = row[2 % height], d[lane] = row[3 % height];
    for (long i = 0; i < n_in; i++) {
        row = matrix + i * n_out;
        IN_REGISTERS EACH_LANE {
            a[lane] = mad(in[i][lane], row[0], a[lane]);
            if (height > 1) b[lane] = mad(in[i][lane], row[1], b[lane]);
            if (height > 2) c[lane] = mad(in[i][lane], row[2], c[lane]);
            if (height > 3) d[lane] = mad(in[i][lane], row[3], d[lane]);
        }
    }
    IN_REGISTERS EACH_LANE {
        out[0][lane] = a[lane];
        if (height > 1) out[1][lane] = b[lane];
        if (height > 2) out[2][lane] = c[lane];
        if (height > 3) out[3][lane] = d[lane];
    }
}

/* out = in @ matrix + bias, for a matrix of [n_in + 1][n_out] whose last row is the bias. */
APART void dense(Lanes *RESTRICT in, long n_in, const float *RESTRICT matrix, long n_out, Lanes *RESTRICT out) {
#if defined __AVX512F__ || defined __aarch64__
    const int height = 4; /* these have 32 vector registers, and others 16 */
#else
    const int height = 2;
#endif
    long at = 0;
    for (; n_out - at >= height; at += height) dense_rows(height, in, n_in, matrix + at, n_out, out + at);
    for (; at < n_out; at++) dense_rows(1, in, n_in, matrix + at, n_out, out + at);
}

/* With the choice outside the loop, each activation is vectorised by itself. */
APART void activate_all(long kind, float *values, long count) {
#define ACTIVATE(KIND)                                                                       \
    if (kind == KIND) {                                                                      \
        for (; count >= TILE; count -= TILE, values += TILE)                                 \
            EACH_LANE values[lane] = activate(KIND, values[lane]);                           \
        for (long at = 0; at < count; at++) values[at] = activate(KIND, values[at]);         \
    }
    EACH_ACTIVATION(ACTIVATE)
}
