/* A layer of a network at one point, with units across the lanes. No layer is wider than WIDEST. */

/* A layer's input is a list of units: hats leave out all but two in each column, and ReLU those that are 0. */
typedef struct {
    int number;
    float value;
} Unit;

/* The next SIZE outputs of a layer. A constant size lets the compiler keep the sums in vector registers. */
#define MULTIPLY(SIZE)                                                                  \
    for (; n_out - at >= SIZE; at += SIZE) {                                            \
        float sums[SIZE];                                                               \
        for (int j = 0; j < SIZE; j++) sums[j] = matrix[n_in * n_out + at + j];         \
        for (int i = 0; i < count; i++) {                                               \
            const float value = units[i].value, *row = matrix + units[i].number * n_out + at; \
            for (int j = 0; j < SIZE; j++) sums[j] = mad(value, row[j], sums[j]);       \
        }                                                                               \
        for (int j = 0; j < SIZE; j++) out[at + j] = sums[j];                           \
    }

/* out = units @ matrix + bias, for a matrix of [n_in + 1][n_out] whose last row is the bias. */
static void multiply(const Unit *units, int count, const float *matrix, long n_in, long n_out, float *out) {
    long at = 0;
    if (WIDEST >= 64) MULTIPLY(64)
    if (WIDEST >= 32) MULTIPLY(32)
    if (WIDEST >= 16) MULTIPLY(16)
    if (WIDEST >= 8) MULTIPLY(8)
    if (WIDEST >= 4) MULTIPLY(4)
    MULTIPLY(1)
}

INLINE float dot(const float *a, const float *b, long size) {
    float sums[8] = {0}, total = 0;
    long at = 0;
    for (; WIDEST >= 8 && size - at >= 8; at += 8)
        for (int j = 0; j < 8; j++) sums[j] += a[at + j] * b[at + j];
    for (; at < size; at++) total += a[at] * b[at];
    for (int j = 0; j < 8; j++) total += sums[j];
    return total;
}
