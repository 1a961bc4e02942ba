{# What NEON and Helium spell alike. Each supplies v_look_up, v_mul, v_gate and v_negated_where. #}
{% macro common() %}
typedef int16x8_t v_value;

typedef int32x4_t v_sum;

#define v_splat vdupq_n_s16

#define v_load16 vld1q_s16

#define v_store16 vst1q_s16

#define v_add vqaddq_s16

#define v_sub vqsubq_s16

#define v_maximum vmaxq_s16

#define v_minimum vminq_s16

#define v_saturate8(x) v_maximum(v_minimum(x, v_splat(127)), v_splat(-128))

#define v_if_positive(x, height) vmulq_n_s16(v_minimum(v_maximum(x, v_splat(0)), v_splat(1)), height)

#define v_zero() vdupq_n_s32(0)

static INLINE v_sum v_rounded(v_sum product, int shift)
{
    const v_sum sign = vorrq_s32(vshrq_n_s32(product, 31), vdupq_n_s32(1));
    return vrshlq_s32(vaddq_s32(product, sign), vdupq_n_s32(-shift));
}

static INLINE v_value v_sigmoid(v_value x)
{
    const v_value u = v_minimum(vqabsq_s16(x), v_splat(32639));
    v_value base, next;
    v_look_up(vshrq_n_s16(u, 7), &base, &next);
    const v_value rest = vandq_s16(vshlq_n_s16(u, 8), v_splat(0x7F00));
    const v_value above_half = vrhaddq_s16(base, vqdmulhq_s16(rest, vsubq_s16(next, base)));
    return vaddq_s16(v_negated_where(above_half, x), v_splat(16384));
}

static INLINE v_value v_tanh(v_value x, int stretch)
{
    v_value u = v_minimum(vqabsq_s16(x), v_splat((int16_t)(16320 / stretch))), base, next;
    if (stretch > 1) u = vmulq_n_s16(u, (int16_t)stretch);
    v_look_up(vshrq_n_s16(u, 6), &base, &next);
    const v_value rest = vandq_s16(vshlq_n_s16(u, 9), v_splat(0x7E00));
    return v_negated_where(vaddq_s16(base, vqrdmulhq_s16(rest, vsubq_s16(next, base))), x);
}
{% endmacro %}
