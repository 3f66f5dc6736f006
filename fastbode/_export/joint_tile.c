/* The networks on a tile of points. */

APART void tile_z(const long *network, WideLanes *RESTRICT x, int column, float *RESTRICT z) {
    const double *map = columns + 3 * (network[COLUMN_START] + column), *values = x[source_of(map)];
    EACH_LANE z[lane] = standardise(values[lane], map[SOURCE], map[CENTRE], map[INVERSE_SCALE]);
}

INLINE void tile_hats(const float *RESTRICT z, const float *knots, int n_knots, Lanes *RESTRICT hats) {
    Lanes rising;
    EACH_LANE rising[lane] = 1;
    for (int knot = 0; knot < n_knots - 1; knot++) {
        EACH_LANE {
            const float falling = ramp(z[lane], knots[knot], knots[n_knots + knot]);
            hats[knot][lane] = rising[lane] - falling;
            rising[lane] = falling;
        }
    }
    EACH_LANE hats[n_knots - 1][lane] = rising[lane];
}

INLINE void tile_waves(const float *RESTRICT clipped, Lanes *RESTRICT pair) {
    for (int octave = 0; octave < OCTAVES; octave++, pair += 2) {
        if (octave % (OCTAVES / 2))
            EACH_LANE next_octave(pair[-2][lane], pair[-1][lane], &pair[0][lane], &pair[1][lane]);
        else
            EACH_LANE waves(clipped[lane], (float)(1 << octave), &pair[0][lane], &pair[1][lane]);
    }
}

APART void tile_features(const long *network, WideLanes *RESTRICT x, Lanes *RESTRICT units) {
    const int dim = (int)network[N_COLUMNS], n_knots = (int)network[N_KNOTS];
    const float *table = tables + network[TABLE_START];
    for (int j = 0; j < dim; j++) {
        Lanes z;
        tile_z(network, x, j, has(network, HATS) ? z : units[j]);
        if (has(network, HATS)) tile_hats(z, table + 2 * j * n_knots, n_knots, units + j * n_knots);
    }
    if (!is_whitened(network)) return;
    for (int j = 0; j < dim; j++) {
        Lanes sums = {0};
        for (int i = 0; i < dim; i++) EACH_LANE sums[lane] = mad(units[i][lane], table[i * dim + j], sums[lane]);
        EACH_LANE units[dim + j][lane] = clip(clamp(sums[lane]));
    }
    for (int j = 0; j < dim; j++) {
        EACH_LANE units[j][lane] = clip(units[j][lane]);
        if (has(network, FOURIER)) tile_waves(units[j], units + 2 * (dim + j * OCTAVES));
    }
}

/* Add one network's part of F. A layer's input and output take turns at the two ends of `room`. */
APART void add_tiled(long index, WideLanes *RESTRICT x, double *RESTRICT total) {
    const long *network = networks + 9 * index, *width = widths + network[WIDTH_START];
    const float *matrix = weights + network[WEIGHT_START];
    const float alpha = (float)gains[2 * index + ALPHA], bound = (float)gains[2 * index + BOUND];
    Lanes room[TILE_UNITS], *in = room;
    tile_features(network, x, in);
    for (long layer = 0; layer < network[N_LAYERS]; layer++) {
        Lanes *const out = layer % 2 ? room : room + TILE_UNITS - width[layer + 1];
        if (layer) activate_all(network[ACTIVATION], (float *)in, width[layer] * TILE);
        dense(in, width[layer], matrix, width[layer + 1], out);
        matrix += (width[layer] + 1) * width[layer + 1];
        in = out;
    }
    if (bound > 0) EACH_LANE in[0][lane] = squash(in[0][lane], bound);
    EACH_LANE total[lane] += alpha * in[0][lane];
}

/* min(F, ceiling) for the first `count` points. A network whose tiles would strain the stack takes them in turn. */
static void tile_tilt(WideLanes *RESTRICT x, int count, double *RESTRICT total) {
    EACH_LANE total[lane] = 0;
    for (long index = 0; index < N_NETWORKS; index++) {
        if (is_tiled[index]) add_tiled(index, x, total);
        for (int lane = 0; !is_tiled[index] && lane < count; lane++) {
            double point[DIM];
            for (int j = 0; j < DIM; j++) point[j] = x[j][lane];
            total[lane] += network_part(index, point, NULL);
        }
    }
    EACH_LANE total[lane] = select_double(total[lane] > CEILING, CEILING, total[lane]);
}
