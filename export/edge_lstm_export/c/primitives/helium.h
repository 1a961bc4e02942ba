{% from "arm_common.h" import common with context %}
#include <arm_mve.h>

{{ common() }}
typedef const int8_t *v_operand8;

typedef const int16_t *v_operand16;

#define v_load8 vldrbq_s16

#define v_store8 vstrbq_s16

#define v_broadcast8(x) (x)

#define v_broadcast16(x) (x)

{% for bits in (8, 16) %}
{% set lanes = 128 // bits %}
/* Four whole rows. Helium sums across lanes, so each row's sum lives in an even core register.
 * In assembly, since GCC spills the vectors otherwise. */
#define v_dot{{ bits }}(zero, inputs, weights, count) __extension__({ \
    const void *next_x = inputs, *next_w = weights; \
    int32_t a, b, c, d; \
    v_sum sums = zero; \
    __asm__ volatile( \
{% for accumulate in ("", "a") %}
{% if accumulate %}
        ".rept %c[more]\n\t" \
{% endif %}
        "vldr{{ "b.u8" if bits == 8 else "h.u16" }} q0, [%[x]], #16\n\t" \
{% for name in "abcd" %}
        "vldrb.{{ "u8" if bits == 8 else "s16" }} q1, [%[w]], #{{ lanes }}\n\tvmladav{{ accumulate }}.s{{ bits }} %[{{ name }}], q0, q1\n\t" \
{% endfor %}
{% endfor %}
        ".endr\n\tvmov %q[s][2], %q[s][0], %[a], %[c]\n\tvmov %q[s][3], %q[s][1], %[b], %[d]" \
        : [a] "=&Te"(a), [b] "=&Te"(b), [c] "=&Te"(c), [d] "=&Te"(d), [x] "+r"(next_x), [w] "+l"(next_w), [s] "=w"(sums) \
        : [more] "i"((count) / {{ lanes }} - 1) : "q0", "q1", "memory"); \
    sums; \
})

{% endfor %}
#define v_times(sum, multiplier) vmulq_s32(sum, vldrbq_s32(multiplier))

static INLINE v_sum v_rescale(v_sum sum, const int32_t *bias, const int8_t *shift)
{
    return vshlq_s32(vaddq_s32(sum, vld1q_s32(bias)), vldrbq_s32(shift));
}

static INLINE v_value v_pack(v_sum even, v_sum odd)
{
    return vqmovntq_s32(vqmovnbq_s32(vreinterpretq_s16_s32(even), even), odd);
}

static INLINE v_value v_mul(v_value a, v_value b, int shift)
{
    return v_pack(v_rounded(vmullbq_int_s16(a, b), shift), v_rounded(vmulltq_int_s16(a, b), shift));
}

static INLINE v_value v_negated_where(v_value y, v_value x) { return vnegq_m_s16(y, y, vcmpltq_n_s16(x, 0)); }

#define v_gate v_mul

/* 65536 * sigmoid(k / 24) - 32768. tanh reads it too. */
static const int16_t v_table[257] = {{ ((table - 32768).tolist() + [32767]) | initializer }};

static INLINE void v_look_up(v_value k, v_value *base, v_value *next)
{
    *base = vldrhq_gather_shifted_offset_s16(v_table, vreinterpretq_u16_s16(k));
    *next = vldrhq_gather_shifted_offset_s16(v_table + 1, vreinterpretq_u16_s16(k));
}
