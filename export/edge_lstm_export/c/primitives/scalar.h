{% from "float_activations.h" import activations %}
/* One value at a time, in plain C. int may have 16 bits, but >> must keep the sign. */

#define move memmove

#define clear(to, bytes) memset(to, 0, bytes)

typedef int32_t s_value;

typedef int32_t s_sum;

typedef const int8_t *s_operand8;

typedef const int16_t *s_operand16;

static INLINE s_value s_splat(int16_t x) { return x; }

static INLINE s_value s_load8(const int8_t *from) { return *from; }

static INLINE s_value s_load16(const int16_t *from) { return *from; }

static INLINE void s_store8(int8_t *to, s_value x) { *to = (int8_t)x; }

static INLINE void s_store16(int16_t *to, s_value x) { *to = (int16_t)x; }

static INLINE s_value s_saturate8(s_value x) { return (int8_t)x == x ? x : (x >> 31) ^ 127; }

static INLINE s_value s_saturate16(s_value x) { return (int16_t)x == x ? x : (x >> 31) ^ 32767; }

static INLINE s_value s_add(s_value a, s_value b) { return a + b; }

static INLINE s_value s_sub(s_value a, s_value b) { return a - b; }

static INLINE s_value s_maximum(s_value a, s_value b) { return a > b ? a : b; }

static INLINE s_value s_minimum(s_value a, s_value b) { return a < b ? a : b; }

static INLINE s_value s_if_positive(s_value x, int16_t height) { return x > 0 ? height : 0; }

/* a * b / 2^shift, rounded as the reference does. Taking the sign of 0 as +1 changes nothing. */
static INLINE s_value s_mul(s_value a, s_value b, int shift)
{
    const int32_t product = a * b;
    return (product + ((product >> 31) | 1) + ((int32_t)1 << (shift - 1))) >> shift;
}

static INLINE s_value s_gate(s_value a, s_value gate, int shift) { return s_mul(a, gate, shift); }

/* 65536 * sigmoid(k / 24). tanh reads it too, and both interpolate. */
static const uint16_t s_table[257] = {{ (table.tolist() + [65535]) | initializer }};

static NOINLINE s_value s_sigmoid(s_value x)
{
    const int32_t size = x < 0 ? -x : x, u = size < 32639 ? size : 32639;
    const int32_t low = s_table[u >> 7], high = s_table[(u >> 7) + 1];
    const int32_t y = (low + 1 + (((u & 127) * (high - low)) >> 7)) >> 1;
    return x < 0 ? 32768 - y : y;
}

static NOINLINE s_value s_tanh_on_grid(s_value x)
{
    const int32_t size = x < 0 ? -x : x, u = size < 16320 ? size : 16320;
    const int32_t low = s_table[u >> 6], high = s_table[(u >> 6) + 1];
    const int32_t y = low - 32768 + (((u & 63) * (high - low) + 32) >> 6);
    return x < 0 ? -y : y;
}

#define s_tanh(x, stretch) s_tanh_on_grid((x) * (stretch))

static INLINE s_sum s_zero(void) { return 0; }

static INLINE s_operand8 s_broadcast8(const int8_t *x) { return x; }

static INLINE s_operand16 s_broadcast16(const int16_t *x) { return x; }

static INLINE s_sum s_dot8(s_sum sum, s_operand8 x, const int8_t *w, int count)
{
    for (int k = 0; k < count; k++) sum += x[k] * w[k];
    return sum;
}

static INLINE s_sum s_dot16(s_sum sum, s_operand16 x, const int8_t *w, int count)
{
    for (int k = 0; k < count; k++) sum += (int32_t)x[k] * w[k];
    return sum;
}

static INLINE s_sum s_times(s_sum sum, const uint8_t *multiplier) { return sum * *multiplier; }

static INLINE s_sum s_rescale(s_sum sum, const int32_t *bias, const uint8_t *shift)
{
    return (sum + *bias) >> *shift;
}

typedef float sf_value;

typedef float sf_sum;

typedef float sf_operand;

typedef int sf_mask;

static INLINE sf_value sf_splat(float x) { return x; }

static INLINE sf_value sf_load(const float *from) { return *from; }

static INLINE sf_value sf_load16(const int16_t *from) { return *from; }

static INLINE void sf_store(float *to, sf_value x) { *to = x; }

static INLINE uint32_t sf_bits(float x)
{
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

{% if exact %}
/* Rounds x to a float and hides where it came from. So no flag, -ffast-math included, lets the
 * compiler fuse, reorder or widen the operations around it. */
static INLINE sf_value sf_rounded(sf_value x)
{
#if GNU_C
    __asm__("" : FLOAT_REGISTER(x));
    return x;
#else
    volatile float stored = x;
    return stored;
#endif
}

#if defined(__SSE_MATH__)
#define FLOAT_REGISTER "+x"
#elif defined(__aarch64__)
#define FLOAT_REGISTER "+w"
#elif defined(__ARM_FP) && !defined(__SOFTFP__) && (defined(__thumb2__) || !defined(__thumb__))
#define FLOAT_REGISTER "+t"
#else
#define FLOAT_REGISTER "+r"
#endif

/* A true division. Fast-math flags would allow a product with a reciprocal, or its estimate. */
static INLINE sf_value sf_div(sf_value a, sf_value b)
{
#if GNU_C && defined(__SSE_MATH__) && defined(__AVX__)
    __asm__("vdivss { %1, %0, %0|%0, %0, %1}" : "+x"(a) : "x"(b));
#elif GNU_C && defined(__SSE_MATH__)
    __asm__("divss { %1, %0|%0, %1}" : "+x"(a) : "x"(b));
#elif GNU_C && defined(__aarch64__)
    __asm__("fdiv %s0, %s0, %s1" : "+w"(a) : "w"(b));
#elif GNU_C
    __asm__ volatile("" : FLOAT_REGISTER(b));
    a = sf_rounded(a / b);
#else
    a = sf_rounded(a / sf_rounded(b));
#endif
    return a;
}
{% else %}
#define sf_rounded(x) (x)

static INLINE sf_value sf_div(sf_value a, sf_value b) { return a / b; }
{% endif %}

static INLINE sf_value sf_add(sf_value a, sf_value b) { return sf_rounded(a + b); }

static INLINE sf_value sf_sub(sf_value a, sf_value b) { return sf_rounded(a - b); }

static INLINE sf_value sf_mul(sf_value a, sf_value b) { return sf_rounded(a * b); }

/* Adding 1.5 * 2^23 leaves x, rounded to the nearest even integer, in the lowest bits. */
static INLINE void sf_store16(int16_t *to, sf_value x)
{
    *to = (int16_t)((int32_t)sf_bits(x + 12582912.0f) - 0x4B400000L);
}

static INLINE sf_value sf_fma(sf_value a, sf_value b, sf_value c) { return a * b + c; }

static INLINE sf_value sf_maximum(sf_value a, sf_value b) { return a > b ? a : b; }

static INLINE sf_value sf_minimum(sf_value a, sf_value b) { return a < b ? a : b; }

static INLINE sf_value sf_if_positive(sf_value x, float height) { return x > 0 ? height : 0.0f; }

static INLINE sf_value sf_clamp(sf_value x, float low, float high)
{
    return sf_maximum(sf_minimum(x, high), low);
}

/* On the bits, so that NaN is caught whatever the compiler assumes of floats. */
static INLINE sf_mask sf_below(sf_value x, sf_value limit)
{
    return (sf_bits(x) & 0x7FFFFFFFUL) < sf_bits(limit);
}

/* On the bits, so that a subnormal is not 0 even where the FPU flushes it. b is never NaN. */
static INLINE sf_mask sf_equal(sf_value a, sf_value b)
{
    const uint32_t x = sf_bits(a), y = sf_bits(b);
    return x == y || (x | y) << 1 == 0;
}

static INLINE sf_value sf_select(sf_mask mask, sf_value a, sf_value b) { return mask ? a : b; }

static INLINE sf_sum sf_zero(void) { return 0.0f; }

static INLINE sf_operand sf_broadcast(const float *x) { return *x; }

#define sf_dot(sum, x, w, count) sf_fma(x, *(w), sum)

{{ activations("sf") }}
