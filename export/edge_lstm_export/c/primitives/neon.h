{% from "arm_common.h" import common with context %}
{% from "float_activations.h" import activations %}
#include <arm_neon.h>

{{ common() }}
typedef int8x16_t v_operand8;

typedef int16x4_t v_operand16;

#define v_load8(from) vmovl_s8(vld1_s8(from))

#define v_store8(to, x) vst1_s8(to, vmovn_s16(x))

static INLINE int32_t v_word(const void *from)
{
    int32_t word;
    memcpy(&word, from, sizeof word);
    return word;
}

/* The first two inputs four times over, then the other two. */
static INLINE v_operand8 v_broadcast8(const int8_t *x)
{
    const int16x4_t pairs = vreinterpret_s16_s32(vdup_n_s32(v_word(x)));
    return vreinterpretq_s8_s16(vcombine_s16(vdup_lane_s16(pairs, 0), vdup_lane_s16(pairs, 1)));
}

/* Two products fit 16 bits, since no weight is -128. */
static INLINE v_sum v_add_products8(v_sum sum, v_operand8 x, int8x16_t weights)
{
    const int16x8_t first = vmull_s8(vget_low_s8(weights), vget_low_s8(x));
#ifdef __aarch64__
    return vpadalq_s16(sum, vmlal_high_s8(first, weights, x));
#else
    return vpadalq_s16(sum, vmlal_s8(first, vget_high_s8(weights), vget_high_s8(x)));
#endif
}

/* Keeps the compiler from loading far ahead and then spilling. */
static INLINE v_sum v_pinned(v_sum sum)
{
    __asm__ volatile("" : "+w"(sum));
    return sum;
}

#define v_from_word(word) vreinterpret_s16_s8(vcreate_s8((uint32_t)(word)))

#define v_broadcast16(x) v_from_word(v_word(x))

static INLINE v_sum v_add_products16(v_sum sum, v_operand16 x, int16x8_t weights)
{
    sum = vmlal_lane_s16(sum, vget_low_s16(weights), x, 0);
#ifdef __aarch64__
    return vmlal_high_lane_s16(sum, weights, x, 1);
#else
    return vmlal_lane_s16(sum, vget_high_s16(weights), x, 1);
#endif
}
{% for bits in (8, 16) %}

#define v_dot{{ bits }}(sum, x, w, count) v_pinned(v_add_products{{ bits }}(sum, x, vld1q_s{{ bits }}(w)))

/* Both loads come first, so that they merge into one instruction. */
static INLINE void v_dots{{ bits }}(v_sum *a, v_sum *b, v_operand{{ bits }} x, const int{{ bits }}_t *w)
{
    int{{ bits }}x{{ 128 // bits }}_t first = vld1q_s{{ bits }}(w), second = vld1q_s{{ bits }}(w + {{ 128 // bits }});
    __asm__ volatile("" : : "w"(first), "w"(second));
    *a = v_pinned(v_add_products{{ bits }}(*a, x, first));
    *b = v_pinned(v_add_products{{ bits }}(*b, x, second));
}
{% endfor %}

#define v_times(sum, multiplier) vmulq_s32(sum, vld1q_s32(multiplier))

#define v_load32 vld1q_s32

#define v_shifted(sum, shift) vshlq_s32(sum, v_load32(shift))

#define v_rescale(sum, bias, shift) v_shifted(vaddq_s32(sum, v_load32(bias)), shift)

#define v_pack(low, high) vcombine_s16(vqmovn_s32(low), vqmovn_s32(high))

static INLINE v_value v_mul(v_value a, v_value b, int shift)
{
    const v_sum low = vmull_s16(vget_low_s16(a), vget_low_s16(b));
    const v_sum high = vmull_s16(vget_high_s16(a), vget_high_s16(b));
    return v_pack(v_rounded(low, shift), v_rounded(high, shift));
}

/* `mul` for gate >= 0, where the product has the sign of `a`. */
static INLINE v_value v_gate(v_value a, v_value gate, int shift)
{
    const v_value sign = vorrq_s16(vshrq_n_s16(a, 15), v_splat(1));
    const v_sum low = vmlal_s16(vmovl_s16(vget_low_s16(sign)), vget_low_s16(a), vget_low_s16(gate));
    const v_sum high = vmlal_s16(vmovl_s16(vget_high_s16(sign)), vget_high_s16(a), vget_high_s16(gate));
    if (shift == 15) return vcombine_s16(vqrshrn_n_s32(low, 15), vqrshrn_n_s32(high, 15));
    const v_value upper = vuzpq_s16(vreinterpretq_s16_s32(low), vreinterpretq_s16_s32(high)).val[1];
    return vrshlq_s16(upper, v_splat((int16_t)(16 - shift)));
}

static INLINE v_value v_negated_where(v_value y, v_value x)
{
    return vbslq_s16(vcltq_s16(x, v_splat(0)), vnegq_s16(y), y);
}

/* Each entry of the table beside the next. */
static const int32_t v_pairs[256] = {{ ((table - 32768) + (table + slope - 32768) * 65536) | initializer }};

#define v_pair(k, lane) v_from_word(v_pairs[vgetq_lane_u16(vreinterpretq_u16_s16(k), lane)])

#define v_two_pairs(k, lane) vreinterpret_s32_s16(vzip_s16(v_pair(k, lane), v_pair(k, lane + 1)).val[0])

/* Each lane is loaded by itself: for TBL, the table would take every register. */
static INLINE void v_look_up(v_value k, v_value *base, v_value *next)
{
    const int32x2x2_t low = vzip_s32(v_two_pairs(k, 0), v_two_pairs(k, 2));
    const int32x2x2_t high = vzip_s32(v_two_pairs(k, 4), v_two_pairs(k, 6));
    *base = vreinterpretq_s16_s32(v_pinned(vcombine_s32(low.val[0], high.val[0])));
    *next = vreinterpretq_s16_s32(v_pinned(vcombine_s32(low.val[1], high.val[1])));
}

typedef float32x4_t vf_value;

typedef float32x4_t vf_sum;

typedef float32x4_t vf_operand;

typedef uint32x4_t vf_mask;

#define vf_splat vdupq_n_f32

#define vf_load vld1q_f32

#define vf_store vst1q_f32

/* Hides where x came from, so that no flag lets the compiler fuse or reorder around it. */
static INLINE vf_value vf_rounded(vf_value x)
{
    __asm__("" : "+w"(x));
    return x;
}

{% for op in ("add", "sub", "mul") %}
#define vf_{{ op }}(a, b) {{ "vf_rounded" if exact }}(v{{ op }}q_f32(a, b))

{% endfor %}
/* A true division. Fast-math flags would allow a product with a reciprocal, or its estimate. */
static INLINE vf_value vf_div(vf_value a, vf_value b)
{
    vf_value ratio;
    __asm__("fdiv %0.4s, %1.4s, %2.4s" : "=w"(ratio) : "w"(a), "w"(b));
    return ratio;
}

#define vf_fma(a, b, c) vfmaq_f32(c, a, b)

#define vf_maximum vmaxq_f32

#define vf_minimum vminq_f32

#define vf_zero() vf_splat(0.0f)

#define vf_broadcast vld1q_dup_f32

#define vf_add_products(sum, x, weights) vreinterpretq_f32_s32(v_pinned(vreinterpretq_s32_f32(vf_fma(x, weights, sum))))

#define vf_dot(sum, x, w, count) vf_add_products(sum, x, vf_load(w))

static INLINE void vf_dots(vf_sum *a, vf_sum *b, vf_operand x, const float *w)
{
    vf_value first = vf_load(w), second = vf_load(w + 4);
    __asm__ volatile("" : : "w"(first), "w"(second));
    *a = vf_add_products(*a, x, first);
    *b = vf_add_products(*b, x, second);
}

#define vf_load16(from) vcvtq_f32_s32(vmovl_s16(vld1_s16(from)))

#define vf_store16(to, x) vst1_s16(to, vmovn_s32(vcvtnq_s32_f32(x)))

#define vf_clamp(x, low, high) vf_maximum(vf_minimum(x, vf_splat(high)), vf_splat(low))

#define vf_bits vreinterpretq_u32_f32

#define vf_size(x) vandq_u32(vf_bits(x), vdupq_n_u32(0x7FFFFFFF))

/* On the bits, so that NaN is caught whatever the compiler assumes of floats. */
#define vf_below(x, limit) vcltq_u32(vf_size(x), vf_bits(limit))

/* On the bits, so that a subnormal is not 0 even where the FPU flushes it. b is never NaN. */
static INLINE vf_mask vf_equal(vf_value a, vf_value b)
{
    const vf_mask nonzero = vtstq_u32(vorrq_u32(vf_bits(a), vf_bits(b)), vdupq_n_u32(0x7FFFFFFF));
    return vornq_u32(vceqq_u32(vf_bits(a), vf_bits(b)), nonzero);
}

#define vf_select vbslq_f32

#define vf_if_positive(x, height) vf_select(vcgtq_f32(x, vf_zero()), vf_splat(height), vf_zero())

{{ activations("vf") }}
