/* Elementary functions that compilers vectorise, to a relative error of about 3e-7. They would not vectorise
 * a call to <math.h>, which may set errno, nor `?:` around arithmetic, which may trap. The polynomials
 * are Chebyshev interpolants or minimax fits on the reduced ranges. */

#ifdef __GNUC__
#define INLINE static inline __attribute__((always_inline, unused))
#define APART static __attribute__((noinline, unused)) /* keeps its registers and its stack to itself */
#define ALIGNED __attribute__((aligned(64))) /* a vector across two cache lines is two loads */
#define RESTRICT __restrict
#else
#define INLINE static inline
#define APART static
#define ALIGNED
#define RESTRICT
#endif

/* Before a loop of at most MOST_UNROLLED turns, this lets the loop outside it be vectorised. */
#if defined __clang__ || __GNUC__ >= 8
#define UNROLLED _Pragma("GCC unroll 8")
#define MOST_UNROLLED 8
#else
#define UNROLLED
#define MOST_UNROLLED 0
#endif

/* Rows that are handled side by side. GCC unrolls a loop of up to 16 before it tries to vectorise it. */
#ifndef TILE
#define TILE 32
#endif
#if TILE >= 16
#define ALIGNED_LANES ALIGNED
#else
#define ALIGNED_LANES
#endif
typedef float Lanes[TILE] ALIGNED_LANES;
typedef double WideLanes[TILE] ALIGNED_LANES;
#if TILE <= 16 && __GNUC__ >= 8 && !defined __clang__
#define EACH_LANE _Pragma("GCC unroll 1") for (int lane = 0; lane < TILE; lane++)
#else
#define EACH_LANE for (int lane = 0; lane < TILE; lane++)
#endif

/* Before a short loop across lanes. At -O2, GCC would keep its few vectors in memory. */
#if TILE > 16 && __GNUC__ >= 8 && !defined __clang__
#define IN_REGISTERS _Pragma("GCC unroll 16")
#else
#define IN_REGISTERS
#endif

/* Before a loop in which no lane reads another's. At -O2, GCC would not test for that as the program runs. */
#if defined __GNUC__ && !defined __clang__
#define INDEPENDENT _Pragma("GCC ivdep")
#else
#define INDEPENDENT
#endif

/* a * b + c. Under -std=c99, GCC fuses nothing by itself. */
#ifdef FP_FAST_FMA
INLINE float mad(float a, float b, float c) { return fmaf(a, b, c); }
INLINE double wide_mad(double a, double b, double c) { return fma(a, b, c); }
#else
INLINE float mad(float a, float b, float c) { return a * b + c; }
INLINE double wide_mad(double a, double b, double c) { return a * b + c; }
#endif

INLINE uint32_t bits_of(float x) { uint32_t bits; memcpy(&bits, &x, sizeof x); return bits; }
INLINE float from_bits(uint32_t bits) { float x; memcpy(&x, &bits, sizeof x); return x; }
INLINE uint64_t wide_bits_of(double x) { uint64_t bits; memcpy(&bits, &x, sizeof x); return bits; }
INLINE double wide_from_bits(uint64_t bits) { double x; memcpy(&x, &bits, sizeof x); return x; }

INLINE float select_float(int flag, float yes, float no) {
    const uint32_t mask = 0 - (uint32_t)flag;
    return from_bits((bits_of(yes) & mask) | (bits_of(no) & ~mask));
}

INLINE double select_double(int flag, double yes, double no) {
#if defined __SSE2__ && !defined __SSE4_2__
    return flag ? yes : no; /* GCC cannot widen a flag with these instructions */
#else
    const uint64_t mask = 0 - (uint64_t)flag;
    return wide_from_bits((wide_bits_of(yes) & mask) | (wide_bits_of(no) & ~mask));
#endif
}

INLINE int select_int(int flag, int yes, int no) { return (yes & -flag) | (no & ~-flag); }
INLINE uint64_t select_uint64_t(int flag, uint64_t yes, uint64_t no) { return no ^ ((yes ^ no) & (0 - (uint64_t)flag)); }

/* -ffast-math deletes isfinite and isnan. */
INLINE int is_finite(double x) { return (wide_bits_of(x) >> 52 & 0x7FF) != 0x7FF; }
INLINE int is_nan(double x) { return wide_bits_of(x) << 1 > (uint64_t)0xFFE0 << 48; }
INLINE double not_a_number(void) { return wide_from_bits((uint64_t)0x7FF8 << 48); }
INLINE double minus_infinity(void) { return wide_from_bits((uint64_t)0xFFF0 << 48); }

/* For |x| under 2^22. Adding 1.5 * 2^23 leaves the nearest integer in the low bits. */
INLINE int32_t nearest(float x) { return (int32_t)(bits_of(x + 12582912.0f) - 0x4B400000u); }

/* exp(x) = *power * (1 + the result), for x from -87 to 88. */
INLINE float split_exp(float x, float *power) {
    const int32_t exponent = nearest(x * 1.44269504f);
    const float whole = (float)exponent, r = mad(whole, 2.12194440e-4f, mad(whole, -0.693359375f, x));
    const float high = mad(mad(mad(0.0013933641f, r, 0.00836914849f), r, 0.041666465f), r, 0.166665053f);
    *power = from_bits(((uint32_t)exponent + 127) << 23);
    return r * mad(mad(high, r, 0.5f), r, 1.0f);
}

INLINE float exp_range(float x) { return select_float(x < -87.0f, -87.0f, select_float(x > 88.0f, 88.0f, x)); }

INLINE float vector_exp(float x) {
    float power;
    const float rest = split_exp(exp_range(x), &power);
    return mad(power, rest, power);
}

/* A shorter exp, for adding up terms under their maximum: x is at most 0, and under -60 it counts as -60.
 * Its relative error grows with -x, as the rounding of x does. */
INLINE float exp_of_gap(float x) {
    const uint32_t bits = bits_of(x), floor_bits = bits_of(-60.0f);
    const float gap = from_bits(bits < floor_bits ? bits : floor_bits);
    const int32_t exponent = nearest(gap * 1.44269504f);
    const float r = mad((float)exponent, -0.693147181f, gap);
    const float high = mad(mad(mad(0.00829031453f, r, 0.0418979294f), r, 0.166676362f), r, 0.499991495f);
    return from_bits(bits_of(mad(mad(high, r, 0.999999707f), r, 1.0f)) + ((uint32_t)exponent << 23));
}

INLINE float vector_expm1(float x) {
    float power;
    const float rest = split_exp(exp_range(x), &power);
    return mad(power, rest, power - 1.0f);
}

INLINE float vector_tanh(float x) {
    const float grown = vector_expm1(select_float(x > 20.0f, 40.0f, x + x));
    return grown / (grown + 2.0f);
}

/* log(2^exponent * (1 + r)), with 1 + r from sqrt(1/2) to sqrt(2). */
INLINE float join_log(int32_t exponent, float r) {
    float sum = mad(mad(mad(0.0853331305f, r, -0.142692582f), r, 0.149774013f), r, -0.165779929f);
    sum = mad(mad(mad(sum, r, 0.199559334f), r, -0.250013522f), r, 0.333341933f);
    return mad((float)exponent, 0.693147181f, r * mad(mad(sum, r, -0.499999964f), r, 1.0f));
}

/* For a positive, normal x. The offset carries a mantissa of sqrt(2) or more into the exponent. */
INLINE float vector_log(float x) {
    const uint32_t exponent = (bits_of(x) + 0x4AFB0Du) >> 23;
    return join_log((int32_t)exponent - 127, from_bits(bits_of(x) - ((exponent - 127) << 23)) - 1.0f);
}

/* 1 + x is reduced before it is rounded, so that a tiny x and 1e300 both keep their accuracy. */
INLINE double wide_log1p(double x) {
    const uint64_t bits = wide_bits_of(1 + x), exponent = (bits + ((uint64_t)0x95F62 << 32)) >> 52;
    return join_log((int32_t)exponent - 1023, (float)(wide_from_bits(bits - ((exponent - 1023) << 52)) - 1));
}

INLINE float vector_log1p(float x) { return (float)wide_log1p(x); }

/* For a finite x. Three of Newton's steps towards 1 / sqrt(x), from half its exponent. */
INLINE float vector_sqrt(float x) {
    const float safe = select_float(x < 1e-30f, 1e-30f, x);
    float inverse = from_bits(0x5F375A86u - (bits_of(safe) >> 1));
    inverse *= mad(-0.5f * safe * inverse, inverse, 1.5f);
    inverse *= mad(-0.5f * safe * inverse, inverse, 1.5f);
    const float root = x * inverse;
    return mad(mad(-root, root, x), 0.5f * inverse, root);
}

/* These two are good to float64, for a positive, normal x. The log is the series of atanh. */
INLINE double wide_log(double x) {
    const uint64_t bits = wide_bits_of(x), exponent = (bits + ((uint64_t)0x95F62 << 32)) >> 52;
    const double mantissa = wide_from_bits(bits - ((exponent - 1023) << 52)), ratio = (mantissa - 1) / (mantissa + 1);
    const double s = ratio * ratio;
    double sum = wide_mad(wide_mad(wide_mad(wide_mad(2.0 / 19, s, 2.0 / 17), s, 2.0 / 15), s, 2.0 / 13), s, 2.0 / 11);
    sum = wide_mad(wide_mad(wide_mad(wide_mad(wide_mad(sum, s, 2.0 / 9), s, 2.0 / 7), s, 2.0 / 5), s, 2.0 / 3), s, 2);
    return wide_mad((double)((int32_t)exponent - 1023), 0.69314718055994531, ratio * sum);
}

INLINE double wide_sqrt(double x) {
    double inverse = wide_from_bits(((uint64_t)0x5FE6EB50 << 32) - (wide_bits_of(x) >> 1));
    inverse *= wide_mad(-0.5 * x * inverse, inverse, 1.5);
    inverse *= wide_mad(-0.5 * x * inverse, inverse, 1.5);
    inverse *= wide_mad(-0.5 * x * inverse, inverse, 1.5);
    const double root = x * inverse;
    return wide_mad(wide_mad(-root, root, x), 0.5 * inverse, root);
}

INLINE float quarter_sine(float turns) {
    const float s = turns * turns;
    return turns * mad(mad(mad(mad(39.7598271f, s, -76.5811726f), s, 81.6024764f), s, -41.3416806f), s, 6.28318528f);
}

INLINE float cos_turns(float turns) { return quarter_sine(0.25f - fabsf(turns - (float)nearest(turns))); }

INLINE float sin_turns(float turns) {
    const float angle = turns - (float)nearest(turns), sine = quarter_sine(0.25f - fabsf(0.25f - fabsf(angle)));
    return select_float(angle < 0.0f, -sine, sine);
}
