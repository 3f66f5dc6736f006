/* The base. Distances are float64, so narrow components and far-off means lose nothing.
 *
 * `blocks` is [N_BLOCKS][N_FIELDS][BLOCK]: components side by side, with the Gaussians first. From FIRST_WHITENER
 * on, the fields are the rows of the whitener's triangle, each followed by its offset.
 */

#define EACH_MEMBER for (int member = 0; member < BLOCK; member++)

#ifdef __clang__ /* it would vectorise the loop outside, by gathering */
#define IN_TURN _Pragma("clang loop vectorize(disable)")
#else
#define IN_TURN
#endif

/* A component's first field. The next is BLOCK further on. */
INLINE const double *component_at(long k) { return blocks + k / BLOCK * N_FIELDS * BLOCK + k % BLOCK; }

INLINE const double *whitener_row(const double *component, int i) {
    return component + (FIRST_WHITENER + i * (i + 3) / 2) * BLOCK;
}

INLINE double term_of(const double *component, double distance, int is_gaussian) {
    const double peak = component[LOG_PEAK * BLOCK];
    if (is_gaussian) return log_term(distance, peak, 0, 0);
    return log_term(distance, peak, component[INVERSE_DF * BLOCK], component[POWER * BLOCK]);
}

/* One point's coordinate i, as each component of a block whitens it. */
INLINE void whiten_point(const double *block, const double *x, int i, double *RESTRICT y) {
    const double *row = whitener_row(block, i);
    IN_REGISTERS EACH_MEMBER y[member] = row[(i + 1) * BLOCK + member];
    for (int j = 0; j <= i; j++)
        IN_REGISTERS EACH_MEMBER y[member] = wide_mad(row[j * BLOCK + member], x[j], y[member]);
}

INLINE void add_products(const double *RESTRICT a, const double *RESTRICT b, double *RESTRICT sums) {
    IN_REGISTERS EACH_MEMBER sums[member] = wide_mad(a[member], b[member], sums[member]);
}

/* log q0 at one point, with a component in each lane. Its gradient is added unless `gradient` is NULL. */
APART double log_base(const double *x, double *gradient) {
    double distances[N_BLOCKS][BLOCK], terms[N_BLOCKS][BLOCK], tops[BLOCK], y[BLOCK];
    EACH_MEMBER tops[member] = -DBL_MAX;
    for (long b = 0; b < N_BLOCKS; b++) {
        const double *block = component_at(b * BLOCK);
        double sums[BLOCK] = {0};
        for (int i = 0; i < DIM; i++) {
            whiten_point(block, x, i, y);
            IN_REGISTERS EACH_MEMBER sums[member] = wide_mad(y[member], y[member], sums[member]);
        }
        EACH_MEMBER distances[b][member] = limited(sums[member]);
        if ((b + 1) * BLOCK <= N_GAUSSIANS)
            EACH_MEMBER terms[b][member] = term_of(block + member, distances[b][member], 1);
        else
            EACH_MEMBER terms[b][member] = term_of(block + member, distances[b][member], 0);
        EACH_MEMBER tops[member] = terms[b][member] > tops[member] ? terms[b][member] : tops[member];
    }
    double top = tops[0], mass = 0;
    float masses[BLOCK] = {0};
    EACH_MEMBER top = tops[member] > top ? tops[member] : top;
    for (long b = 0; b < N_BLOCKS; b++) EACH_MEMBER masses[member] += exp_of_gap((float)(terms[b][member] - top));
    EACH_MEMBER mass += masses[member];
    if (!gradient) return top + log(mass);

    double slopes[DIM][BLOCK] = {{0}}, forces[BLOCK];
    for (long b = 0; b < N_BLOCKS; b++) {
        const double *block = component_at(b * BLOCK), *inverse_df = block + INVERSE_DF * BLOCK;
        EACH_MEMBER forces[member] = term_ratio((float)(terms[b][member] - top));
        EACH_MEMBER forces[member] = pull(forces[member], distances[b][member], inverse_df[member], DIM);
        for (int i = 0; i < DIM; i++) {
            const double *row = whitener_row(block, i);
            whiten_point(block, x, i, y);
            EACH_MEMBER y[member] = select_double(distances[b][member] < DISTANCE_LIMIT, y[member], 0);
            EACH_MEMBER y[member] *= forces[member];
            IN_TURN for (int j = 0; j <= i; j++) add_products(y, row + j * BLOCK, slopes[j]);
        }
    }
    for (int j = 0; j < DIM; j++) {
        double sum = 0;
        EACH_MEMBER sum += slopes[j][member];
        gradient[j] -= sum / mass;
    }
    return top + log(mass);
}

INLINE void tile_terms(long k, WideLanes *RESTRICT x, double *RESTRICT terms) {
    const double *component = component_at(k);
    WideLanes sums, y;
    EACH_LANE sums[lane] = 0;
    for (int i = 0; i < DIM; i++) {
        const double *row = whitener_row(component, i);
        EACH_LANE y[lane] = row[(i + 1) * BLOCK];
        for (int j = 0; j <= i; j++) EACH_LANE y[lane] = wide_mad(row[j * BLOCK], x[j][lane], y[lane]);
        EACH_LANE sums[lane] = wide_mad(y[lane], y[lane], sums[lane]);
    }
    if (k < N_GAUSSIANS) EACH_LANE terms[lane] = term_of(component, limited(sums[lane]), 1);
    else EACH_LANE terms[lane] = term_of(component, limited(sums[lane]), 0);
}

/* log q0 for a tile, with a point in each lane. Each block is summed under the running maximum. */
APART void wide_log_base(WideLanes *RESTRICT x, double *RESTRICT out) {
    WideLanes terms[BLOCK], top, before;
    Lanes mass;
    EACH_LANE top[lane] = -DBL_MAX, mass[lane] = 0;
    for (long first = 0; first < N_COMPONENTS; first += BLOCK) {
        const long size = N_COMPONENTS - first < BLOCK ? N_COMPONENTS - first : BLOCK;
        EACH_LANE before[lane] = top[lane];
        for (long k = 0; k < size; k++) {
            tile_terms(first + k, x, terms[k]);
            EACH_LANE top[lane] = terms[k][lane] > top[lane] ? terms[k][lane] : top[lane];
        }
        if (first) EACH_LANE mass[lane] *= exp_of_gap((float)(before[lane] - top[lane]));
        for (long k = 0; k < size; k++) EACH_LANE mass[lane] += exp_of_gap((float)(terms[k][lane] - top[lane]));
    }
    EACH_LANE out[lane] = top[lane] + vector_log(mass[lane]);
}

/* Draw `n` points, and for each a log-uniform to accept it by. */
INLINE void draw_base(int n, uint64_t seed, uint64_t first_item, WideLanes *RESTRICT x, float *RESTRICT log_uniform) {
    uint32_t spare[2][TILE];
    Lanes normals[DIM + 1], inverse_df, stretch;
    const double *chosen[TILE];
    draw_noise(n, seed, first_item, DIM, normals, spare);
    EACH_ITEM log_uniform[lane] = vector_log(uniform(spare[0][lane]));
    EACH_ITEM {
        chosen[lane] = component_at(places[pick(spare[1][lane], cumulative_weights, N_COMPONENTS)]);
        inverse_df[lane] = (float)chosen[lane][INVERSE_DF * BLOCK];
    }
    draw_stretch(n, seed, first_item, inverse_df, stretch);
    /* Solving for the point that whitens to the noise saves a table of factors as large as `blocks`. */
    for (int i = 0; i < DIM; i++) {
        EACH_ITEM {
            const double *row = whitener_row(chosen[lane], i);
            const double noise = dither(spare[1][lane] & DITHER_MASK) * stretch[lane] * normals[i][lane];
            double rest = noise - row[(i + 1) * BLOCK];
            for (int j = 0; j < i; j++) rest -= row[j * BLOCK] * x[j][lane];
            x[i][lane] = rest / row[i * BLOCK];
        }
    }
}
