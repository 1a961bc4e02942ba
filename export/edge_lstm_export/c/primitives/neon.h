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
static INLINE v_sum v_dot8(v_sum sum, v_operand8 x, const int8_t *w, int count)
{
    const int8x16_t weights = vld1q_s8(w);
    const int16x8_t first = vmull_s8(vget_low_s8(weights), vget_low_s8(x));
    (void)count;
#ifdef __aarch64__
    return v_pinned(vpadalq_s16(sum, vmlal_high_s8(first, weights, x)));
#else
    return v_pinned(vpadalq_s16(sum, vmlal_s8(first, vget_high_s8(weights), vget_high_s8(x))));
#endif
}

/* Keeps the compiler from loading far ahead and then spilling. */
static INLINE v_sum v_pinned(v_sum sum)
{
    __asm__ volatile("" : "+w"(sum));
    return sum;
}

#define v_broadcast16(x) vreinterpret_s16_s32(vdup_n_s32(v_word(x)))

static INLINE v_sum v_dot16(v_sum sum, v_operand16 x, const int16_t *w, int count)
{
    const int16x8_t weights = vld1q_s16(w);
    (void)count;
    sum = vmlal_lane_s16(sum, vget_low_s16(weights), x, 0);
#ifdef __aarch64__
    return v_pinned(vmlal_high_lane_s16(sum, weights, x, 1));
#else
    return v_pinned(vmlal_lane_s16(sum, vget_high_s16(weights), x, 1));
#endif
}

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

static INLINE v_value v_negated_where(v_value y, v_value x)
{
    return vbslq_s16(vcltq_s16(x, v_splat(0)), vnegq_s16(y), y);
}

/* The table's low bytes, then its high bytes. */
static const uint8_t v_planes[512] = {{ ((table % 256).tolist() + ((table // 256) - 128).tolist()) | initializer }};

static INLINE void v_look_up(v_value k, v_value *base, v_value *next)
{
    const uint8x8_t own = vmovn_u16(vreinterpretq_u16_s16(k));
    uint8x16_t both = vcombine_u8(own, vqadd_u8(own, vdup_n_u8(1)));
    uint8x16_t low = vqtbl4q_u8(vld1q_u8_x4(v_planes), both), high = vqtbl4q_u8(vld1q_u8_x4(v_planes + 256), both);
    _Pragma("GCC unroll 3")
    for (int at = 64; at < 256; at += 64) {
        both = vsubq_u8(both, vdupq_n_u8(64));
        low = vqtbx4q_u8(low, vld1q_u8_x4(v_planes + at), both);
        high = vqtbx4q_u8(high, vld1q_u8_x4(v_planes + 256 + at), both);
    }
    *base = vreinterpretq_s16_u8(vzip1q_u8(low, high));
    *next = vreinterpretq_s16_u8(vzip2q_u8(low, high));
}

typedef float32x4_t vf_value;

typedef float32x4_t vf_sum;

typedef float32x4_t vf_operand;

typedef uint32x4_t vf_mask;

#define vf_splat vdupq_n_f32

#define vf_load vld1q_f32

#define vf_store vst1q_f32

#define vf_add vaddq_f32

#define vf_sub vsubq_f32

#define vf_mul vmulq_f32

#define vf_div vdivq_f32

#define vf_fma(a, b, c) vfmaq_f32(c, a, b)

#define vf_maximum vmaxq_f32

#define vf_minimum vminq_f32

#define vf_zero() vf_splat(0.0f)

#define vf_broadcast vld1q_dup_f32

#define vf_dot(sum, x, w, count) vreinterpretq_f32_s32(v_pinned(vreinterpretq_s32_f32(vf_fma(x, vf_load(w), sum))))

#define vf_load16(from) vcvtq_f32_s32(vmovl_s16(vld1_s16(from)))

#define vf_store16(to, x) vst1_s16(to, vmovn_s32(vcvtnq_s32_f32(x)))

#define vf_clamp(x, low, high) vf_maximum(vf_minimum(x, vf_splat(high)), vf_splat(low))

#define vf_below vcaltq_f32

#define vf_equal vceqq_f32

#define vf_select vbslq_f32

#define vf_if_positive(x, height) vf_select(vcgtq_f32(x, vf_zero()), vf_splat(height), vf_zero())

{{ activations("vf") }}
