/* The networks at one point. */

/* The constant removes the code for features that no network has, whose indices a compiler would warn of. */
INLINE int has(const long *network, int features) {
    return (FEATURES_USED >> features & 1) != 0 && network[FEATURES] == features;
}

INLINE int is_whitened(const long *network) { return has(network, WHITENED) || has(network, FOURIER); }
INLINE int source_of(const double *map) { return map[SOURCE] < 0 ? 0 : (int)map[SOURCE]; }

static float z_of(const long *network, const double *x, int column) {
    const double *map = columns + 3 * (network[COLUMN_START] + column);
    return standardise(x[source_of(map)], map[SOURCE], map[CENTRE], map[INVERSE_SCALE]);
}

/* List a network's features, and return how many there are. */
static int list_features(const long *network, const double *x, Unit *units) {
    const int dim = (int)network[N_COLUMNS], n_knots = (int)network[N_KNOTS];
    const float *table = tables + network[TABLE_START];
    if (has(network, HATS)) {
        for (int j = 0; j < dim; j++) {
            const float z = z_of(network, x, j), *knots = table + 2 * j * n_knots;
            int knot = 0;
            for (int span = n_knots - 1; span > 1; span -= span / 2)
                knot += knots[knot + span / 2] <= z ? span / 2 : 0;
            const float height = ramp(z, knots[knot], knots[n_knots + knot]);
            const Unit falling = {j * n_knots + knot, 1 - height}, rising = {j * n_knots + knot + 1, height};
            *units++ = falling;
            *units++ = rising;
        }
        return 2 * dim;
    }
    const int count = (int)widths[network[WIDTH_START]];
    for (int j = 0; j < count; j++) {
        units[j].number = j;
        units[j].value = j < dim ? z_of(network, x, j) : 0;
    }
    if (!is_whitened(network)) return count;
    for (int j = 0; j < dim; j++) {
        float sum = 0;
        for (int i = 0; i < dim; i++) sum += units[i].value * table[i * dim + j];
        units[dim + j].value = clip(clamp(sum));
    }
    for (int j = 0; j < dim; j++) {
        units[j].value = clip(units[j].value);
        if (!has(network, FOURIER)) continue;
        float sine = 0, cosine = 0;
        for (int octave = 0; octave < OCTAVES; octave++) {
            Unit *pair = units + 2 * (dim + j * OCTAVES + octave);
            if (octave % (OCTAVES / 2)) next_octave(sine, cosine, &sine, &cosine);
            else waves(units[j].value, (float)(1 << octave), &sine, &cosine);
            pair[0].value = sine;
            pair[1].value = cosine;
        }
    }
    return count;
}

/* Carry `slopes`, the derivatives in the listed features, back to x. */
static void add_gradient(const long *network, const double *x, const Unit *units, float *slopes, double *gradient) {
    const int dim = (int)network[N_COLUMNS], n_knots = (int)network[N_KNOTS];
    const float *table = tables + network[TABLE_START];
    for (int j = dim; is_whitened(network) && j < 2 * dim; j++) slopes[j] *= clip_slope(units[j].value);
    for (int j = 0; j < dim; j++) {
        const double *map = columns + 3 * (network[COLUMN_START] + j);
        if (map[SOURCE] < 0) continue;
        float slope = slopes[j];
        for (int octave = 0; has(network, FOURIER) && octave < OCTAVES; octave++) {
            const int at = 2 * (dim + j * OCTAVES + octave);
            const float frequency = (float)(1 << octave);
            slope += waves_slope(units[at].value, units[at + 1].value, slopes[at], slopes[at + 1], frequency);
        }
        if (is_whitened(network)) {
            slope *= clip_slope(units[j].value);
            for (int i = 0; i < dim; i++) slope += slopes[dim + i] * table[j * dim + i];
        } else if (has(network, HATS)) {
            const float *knot = table + j * n_knots + units[2 * j].number;
            slope = slopes[2 * j + 1] - slopes[2 * j];
            slope *= ramp_slope(z_of(network, x, j), knot[0], knot[1], knot[n_knots]);
        }
        gradient[(int)map[SOURCE]] += slope * map[INVERSE_SCALE];
    }
}

/* One network's part of F(x). Its gradient is added unless `gradient` is NULL. */
APART double network_part(long index, const double *x, double *gradient) {
    const long *network = networks + 9 * index, *width = widths + network[WIDTH_START];
    const long kind = network[ACTIVATION], last = network[N_LAYERS] - 1;
    const float *matrix = weights + network[WEIGHT_START];
    const float alpha = (float)gains[2 * index + ALPHA], bound = (float)gains[2 * index + BOUND];
    Unit stack[TALLEST], *units = stack;
    float spare[2][WIDEST], *above = spare[0], *below = spare[1];
    int counts[DEEPEST];
    counts[0] = list_features(network, x, units);
    for (long layer = 0;; layer++) {
        multiply(units, counts[layer], matrix, width[layer], width[layer + 1], above);
        if (layer == last) break;
        units += counts[layer];
        matrix += (width[layer] + 1) * width[layer + 1];
        if (kind != RELU) activate_all(kind, above, width[layer + 1]);
        int count = 0;
        for (int j = 0; j < width[layer + 1]; j++) {
            const Unit unit = {j, above[j]};
            units[count] = unit;
            count += (kind != RELU) | !(unit.value <= 0);
        }
        counts[layer + 1] = count;
    }
    const float output = bound > 0 ? squash(above[0], bound) : above[0];
    if (!gradient) return alpha * output;

    above[0] = bound > 0 ? alpha * squash_slope(output, bound) : alpha;
    for (long layer = last;; layer--) {
        float *const slopes = below;
        for (long j = 0; layer > 0 && j < width[layer]; j++) slopes[j] = 0;
        for (int i = 0; i < counts[layer]; i++) {
            const float slope = dot(matrix + units[i].number * width[layer + 1], above, width[layer + 1]);
            if (layer == 0) slopes[i] = slope;
            else slopes[units[i].number] = slope * activation_slope(kind, units[i].value);
        }
        below = above;
        above = slopes;
        if (layer == 0) break;
        units -= counts[layer - 1];
        matrix -= (width[layer - 1] + 1) * width[layer];
    }
    add_gradient(network, x, stack, above, gradient);
    return alpha * output;
}
