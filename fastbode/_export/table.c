/* The public functions. */

#define BATCH 4096 /* rows that are drawn together, so that each order's tiles are nearly all full */
#define FEW_DRAWS 3 /* which cost less one at a time than as a tile */

int NAME_dim(void) { return DIM; }

static double evaluate(const double *x, double *gradient) {
    double row[DIM], value;
    memcpy(row, x, sizeof row);
    score_row(row, gradient, &value);
    return value;
}

double NAME_logpdf(const double *x) { return evaluate(x, NULL); }

double NAME_grad_logpdf(const double *x, double *gradient) {
    const double value = evaluate(x, gradient);
    for (int j = 0; !IS_SMOOTH && j < DIM; j++) gradient[j] = not_a_number();
    return value;
}

void NAME_logpdf_batch(size_t n, const double *x, double *out) {
    for (size_t first = 0; first < n; first += TILE) {
        const int count = n - first < TILE ? (int)(n - first) : TILE;
        WideLanes rows[DIM], values;
        EACH_LANE
            for (int j = 0; j < DIM; j++) rows[j][lane] = x[(first + (size_t)(lane < count ? lane : 0)) * DIM + j];
        score_tile(rows, &values);
        for (int lane = 0; lane < count; lane++) out[first + (size_t)lane] = values[lane];
    }
}

/* The rows of a batch whose keys choose this order. */
static void draw_order(uint64_t seed, size_t first, int size, int order, double *out) {
    for (int row = 0; row < size;) {
        uint64_t keys[TILE] = {0};
        int places[TILE], count = 0, chosen;
        WideLanes rows[DIM];
        for (; row < size && count < TILE; row++) {
            choose(seed, (uint64_t)first + (uint64_t)row, keys + count, &chosen);
            if (chosen == order) places[count++] = row;
        }
        if (!count) return;
        EACH_LANE
            for (int j = 0; j < DIM; j++) rows[j][lane] = out[(first + (size_t)places[lane < count ? lane : 0]) * DIM + j];
        draw_tile(order, &keys, rows);
        for (int lane = 0; lane < count; lane++)
            for (int j = 0; j < DIM; j++) out[(first + (size_t)places[lane]) * DIM + j] = rows[j][lane];
    }
}

int NAME_rvs(uint64_t seed, size_t n, double *out) {
    for (size_t row = 0; n <= FEW_DRAWS && row < n; row++) {
        int order;
        uint64_t key[1];
        choose(seed, row, key, &order);
        draw_lane(order, &key, (double(*)[1])(out + row * DIM));
    }
    for (size_t first = 0; n > FEW_DRAWS && first < n; first += BATCH)
        for (int order = 0; order < N_ORDERS; order++)
            draw_order(seed, first, n - first < BATCH ? (int)(n - first) : BATCH, order, out);
    return 0;
}
