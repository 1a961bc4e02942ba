{% from "float_activations.h" import activations %}
/* One value at a time, in plain C. Right where int has 16 bits; >> must keep the sign. */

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

/* Taking the sign of 0 as +1 changes no result. */
static INLINE s_value s_mul(s_value a, s_value b, int shift)
{
    const int32_t product = a * b;
    return (product + ((product >> 31) | 1) + ((int32_t)1 << (shift - 1))) >> shift;
}

static INLINE s_value s_gate(s_value a, s_value gate, int shift) { return s_mul(a, gate, shift); }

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

/* Adding 1.5 * 2^23 leaves x, rounded to the nearest even integer, in the lowest bits. */
static INLINE void sf_store16(int16_t *to, sf_value x)
{
    *to = (int16_t)((int32_t)sf_bits(x + 12582912.0f) - 0x4B400000L);
}

static INLINE sf_value sf_add(sf_value a, sf_value b) { return a + b; }

static INLINE sf_value sf_sub(sf_value a, sf_value b) { return a - b; }

static INLINE sf_value sf_mul(sf_value a, sf_value b) { return a * b; }

static INLINE sf_value sf_div(sf_value a, sf_value b) { return a / b; }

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

static INLINE sf_mask sf_equal(sf_value a, sf_value b) { return a == b; }

static INLINE sf_value sf_select(sf_mask mask, sf_value a, sf_value b) { return mask ? a : b; }

static INLINE sf_sum sf_zero(void) { return 0.0f; }

static INLINE sf_operand sf_broadcast(const float *x) { return *x; }

#define sf_dot(sum, x, w, count) sf_fma(x, *(w), sum)

{{ activations("sf") }}
