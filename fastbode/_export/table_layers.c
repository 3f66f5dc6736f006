#ifdef __GNUC__ /* The routines keep code for parts that this model lacks, which never runs. */
#pragma GCC diagnostic ignored "-Warray-bounds"
#endif

/* What the table model's routines call. They follow, as fastbode printed them: one operation on each line. */

APART void layer_of_row(const float *in, int n_in, const float *matrix, int n_out, float *out) {
    Unit units[WIDEST];
    int count = 0;
    for (int i = 0; i < n_in; i++) {
        const Unit unit = {i, in[i]};
        units[count] = unit;
        count += unit.value != 0;
    }
    multiply(units, count, matrix, n_in, n_out, out);
}

#define ONE_LANE for (int lane = 0; lane < 1; lane++)
#define layer_of_lane(in, n_in, matrix, n_out, out) layer_of_row((float *)(in), n_in, matrix, n_out, (float *)(out))
#define layer_of_tile(in, n_in, matrix, n_out, out) dense((Lanes *)(in), n_in, matrix, n_out, (Lanes *)(out))
