/* The public functions. */

/* 0 for a point inside the bounds, and otherwise its log-density. */
INLINE double exclusion(const double *x) {
    int is_inside = 1;
    for (int j = 0; j < DIM; j++) {
        const double value = x[j];
        if (!is_finite(value)) return not_a_number();
        is_inside &= (limits[j] <= value) & (value <= limits[DIM + j]);
    }
    return is_inside ? 0 : minus_infinity();
}

/* For a point inside the bounds. `gradient` is NULL, or holds zeros. */
static double evaluate(const double *x, double *gradient) {
    double total = 0;
    for (long index = 0; index < N_NETWORKS; index++) total += network_part(index, x, gradient);
    if (total >= CEILING) {
        total = CEILING;
        for (int j = 0; gradient && j < DIM; j++) gradient[j] = 0;
    }
    return log_base(x, gradient) + total - LOG_Z;
}

int NAME_dim(void) { return DIM; }

double NAME_logpdf(const double *x) {
    const double excluded = exclusion(x);
    return is_finite(excluded) ? evaluate(x, NULL) : excluded;
}

double NAME_grad_logpdf(const double *x, double *gradient) {
    double slopes[DIM] = {0}, value = exclusion(x);
    if (is_finite(value)) value = evaluate(x, slopes);
    for (int j = 0; j < DIM; j++) gradient[j] = is_nan(value) ? value : slopes[j];
    return value;
}

void NAME_logpdf_batch(size_t n, const double *x, double *out) {
    for (size_t first = 0; first < n; first += TILE) {
        const int count = n - first < TILE ? (int)(n - first) : TILE;
        WideLanes points[DIM], excluded, base, tilt;
        EACH_LANE {
            const double *point = x + (first + (size_t)(lane < count ? lane : 0)) * DIM;
            excluded[lane] = exclusion(point);
            for (int j = 0; j < DIM; j++) points[j][lane] = point[j];
        }
        tile_log_base(points, base);
        tile_tilt(points, count, tilt);
        for (int lane = 0; lane < count; lane++)
            out[first + (size_t)lane] = is_finite(excluded[lane]) ? base[lane] + tilt[lane] - LOG_Z : excluded[lane];
    }
}

APART void propose_tile(uint64_t seed, uint64_t item, WideLanes *RESTRICT x, float *log_uniform, double *tilt) {
    draw_base(TILE, seed, item, x, log_uniform);
    tile_tilt(x, TILE, tilt);
}

APART void propose_one(uint64_t seed, uint64_t item, WideLanes *RESTRICT x, float *log_uniform, double *tilt) {
    double point[DIM], total = 0;
    draw_base(1, seed, item, x, log_uniform);
    for (int j = 0; j < DIM; j++) point[j] = x[j][0];
    for (long index = 0; index < N_NETWORKS; index++) total += network_part(index, point, NULL);
    *tilt = total < CEILING ? total : CEILING;
}

/* Rejection from the base. MOST_MISSES is 0 where that is hopeless, and up to FEW_DRAWS need no whole tile. */
int NAME_rvs(uint64_t seed, size_t n, double *out) {
    const int size = n <= FEW_DRAWS ? 1 : TILE;
    size_t filled = 0;
    long misses = 0;
    for (uint64_t item = 0; filled < n && misses < MOST_MISSES; item += (uint64_t)size) {
        WideLanes points[DIM], tilt;
        Lanes log_uniform;
        (size == 1 ? propose_one : propose_tile)(seed, item, points, log_uniform, tilt);
        for (int lane = 0; lane < size && filled < n; lane++) {
            misses++;
            if (!(log_uniform[lane] + ENVELOPE <= tilt[lane])) continue;
            double *const row = out + filled * DIM;
            for (int j = 0; j < DIM; j++) row[j] = points[j][lane];
            if (is_finite(exclusion(row))) filled++, misses = 0;
        }
    }
    for (size_t at = filled * DIM; at < n * DIM; at++) out[at] = not_a_number();
    return MOST_MISSES == 0 ? 1 : filled < n ? 2 : 0;
}
