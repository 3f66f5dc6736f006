/* The base on a tile in float32, which is faster. It serves the components and points that it rounds little.
 *
 * `singles` has a row for each such component: its height under BASE_LEVEL, its power, then its whitener as in
 * `blocks`, but for centred and scaled columns. The Gaussians come first. `others` lists the remaining components.
 */

/* For few columns, whose loops unroll. */
INLINE float single_distance(const float *entry, Lanes *RESTRICT z, int lane) {
    float sum = 0;
    UNROLLED for (int i = 0; i < DIM; i++) {
        const float *row = entry + i * (i + 3) / 2;
        float y = row[i + 1];
        UNROLLED for (int j = 0; j < DIM; j++) y = j <= i ? mad(row[j], z[j][lane], y) : y;
        sum = mad(y, y, sum);
    }
    return sum;
}

/* For any number of columns: two rows at a time, so that neither waits for its last sum. */
INLINE void single_distances(const float *entry, Lanes *RESTRICT z, float *RESTRICT out) {
    Lanes sums, a, b;
    IN_REGISTERS EACH_LANE a[lane] = DIM % 2 ? mad(entry[0], z[0][lane], entry[1]) : 0;
    IN_REGISTERS EACH_LANE sums[lane] = a[lane] * a[lane];
    for (int i = DIM % 2; i < DIM; i += 2) {
        const float *row = entry + i * (i + 3) / 2, *next = row + i + 2;
        IN_REGISTERS EACH_LANE a[lane] = row[i + 1], b[lane] = mad(next[i + 1], z[i + 1][lane], next[i + 2]);
        for (int j = 0; j <= i; j++)
            IN_REGISTERS EACH_LANE
                a[lane] = mad(row[j], z[j][lane], a[lane]), b[lane] = mad(next[j], z[j][lane], b[lane]);
        IN_REGISTERS EACH_LANE sums[lane] = mad(a[lane], a[lane], mad(b[lane], b[lane], sums[lane]));
    }
    IN_REGISTERS EACH_LANE out[lane] = sums[lane];
}

/* The terms of `size` components, counting through `singles` and then `others`. */
APART void single_terms(long first, long size, WideLanes *RESTRICT x, Lanes *RESTRICT z, Lanes *RESTRICT terms) {
    const long n_singles = N_SINGLES - first < size ? N_SINGLES - first : size;
    for (long k = 0; k < n_singles; k++) {
        const float *row = singles + (first + k) * SINGLE_FIELDS;
        if (DIM > MOST_UNROLLED) single_distances(row + 2, z, terms[k]);
        else EACH_LANE terms[k][lane] = single_distance(row + 2, z, lane);
        if (first + k < N_SINGLE_GAUSSIANS) EACH_LANE terms[k][lane] = gaussian_term(terms[k][lane], row[0]);
    }
    /* A logarithm's steps each wait for the last, so they get a loop of their own. */
    for (long k = first < N_SINGLE_GAUSSIANS ? N_SINGLE_GAUSSIANS - first : 0; k < n_singles; k++) {
        const float *row = singles + (first + k) * SINGLE_FIELDS;
        EACH_LANE terms[k][lane] = student_term(terms[k][lane], row[0], row[1]);
    }
    for (long k = n_singles > 0 ? n_singles : 0; N_SINGLES < N_COMPONENTS && k < size; k++) {
        WideLanes exact;
        tile_terms(others[first + k - N_SINGLES], x, exact);
        EACH_LANE terms[k][lane] = (float)(exact[lane] - BASE_LEVEL);
    }
}

/* log q0, and which points are too far out for it. Returns how many are. */
APART int single_log_base(WideLanes *RESTRICT x, double *RESTRICT out, int *RESTRICT is_far) {
    Lanes z[DIM], terms[BLOCK], top, before, mass;
    int n_far = 0;
    EACH_LANE is_far[lane] = 0, top[lane] = 2 * (float)SINGLE_FLOOR, mass[lane] = 0;
    for (int j = 0; j < DIM; j++) {
        EACH_LANE {
            z[j][lane] = clamp((float)((x[j][lane] - single_centre[j]) * single_scale[j]));
            is_far[lane] |= fabsf(z[j][lane]) >= (float)Z_LIMIT;
        }
    }
    for (long first = 0; first < N_COMPONENTS; first += BLOCK) {
        const long size = N_COMPONENTS - first < BLOCK ? N_COMPONENTS - first : BLOCK;
        single_terms(first, size, x, z, terms);
        EACH_LANE before[lane] = top[lane];
        for (long k = 0; k < size; k++) EACH_LANE top[lane] = terms[k][lane] > top[lane] ? terms[k][lane] : top[lane];
        EACH_LANE mass[lane] *= exp_of_gap(before[lane] - top[lane]);
        for (long k = 0; k < size; k++) EACH_LANE mass[lane] += exp_of_gap(terms[k][lane] - top[lane]);
    }
    EACH_LANE n_far += is_far[lane] |= top[lane] <= (float)SINGLE_FLOOR;
    EACH_LANE out[lane] = BASE_LEVEL + top[lane] + vector_log(mass[lane]);
    return n_far;
}

/* A point's precision depends on that point alone, so its value never depends on its batch. */
static void tile_log_base(WideLanes *RESTRICT x, double *RESTRICT out) {
    int is_far[TILE];
    WideLanes exact;
    if (N_SINGLES == 0) wide_log_base(x, out);
    if (N_SINGLES == 0 || !single_log_base(x, out, is_far)) return;
    wide_log_base(x, exact);
    EACH_LANE out[lane] = is_far[lane] ? exact[lane] : out[lane];
}
