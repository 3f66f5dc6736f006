/* What the table model's routines call on a GPU, where each thread takes a row. */

#pragma nv_diag_suppress 177, 550 /* what one routine leaves unused */

typedef unsigned long long uint64_t;
#define INLINE static __device__ __forceinline__

/* The same entry of a warp's arrays lies side by side, so that the warp reads it in one go. */
template <typename T> struct Strided {
    T *base; /* which all arrays of a type share, to spare registers */
    int first;
    __device__ T &operator[](int index) const { return base[(first + index) * WARP]; }
    __device__ Strided operator+(int index) const { return {base, first + index}; }
};

/* `used` counts the words of 8 bytes that each lane has taken. */
template <typename T> INLINE Strided<T> take(char *scratch, int lane, int &used, int size) {
    const int each = 8 / sizeof(T), first = used * each;
    used += (size + each - 1) / each;
    return {(T *)scratch + lane, first};
}

INLINE uint64_t wide_bits_of(double x) { return (uint64_t)__double_as_longlong(x); }
INLINE double wide_from_bits(uint64_t bits) { return __longlong_as_double((long long)bits); }
INLINE float sin_turns(float turns) { return sinpif(2.0f * turns); }
INLINE float cos_turns(float turns) { return cospif(2.0f * turns); }

INLINE float dot(const float *weights, Strided<float> values, int size) {
    float total = 0.0f;
    for (int i = 0; i < size; i++) total += weights[i] * values[i];
    return total;
}

/* 16 outputs at a time. The weights end in zeros, so the last 16 may overrun them. */
template <bool IS_ALIGNED>
static __device__ __noinline__ void multiply(Strided<float> in, int n_in, const float *matrix, int n_out,
                                             Strided<float> out) {
    for (int first = 0; first < n_out; first += 16) {
        float sums[16] = {0.0f};
        for (int i = 0; i <= n_in; i++) {
            const float x = i < n_in ? in[i] : 1.0f, *row = matrix + i * n_out + first;
#pragma unroll
            for (int j = 0; j < 16; j += 4) {
                const float4 quad =
                    IS_ALIGNED ? *(const float4 *)(row + j) : make_float4(row[j], row[j + 1], row[j + 2], row[j + 3]);
                sums[j] += x * quad.x, sums[j + 1] += x * quad.y, sums[j + 2] += x * quad.z, sums[j + 3] += x * quad.w;
            }
        }
#pragma unroll
        for (int j = 0; j < 16; j++)
            if (first + j < n_out) out[first + j] = sums[j];
    }
}

INLINE void layer_of_row(Strided<float> in, int n_in, const float *matrix, int n_out, Strided<float> out) {
    if (n_out % 4) multiply<false>(in, n_in, matrix, n_out, out);
    else multiply<true>(in, n_in, matrix, n_out, out);
}
