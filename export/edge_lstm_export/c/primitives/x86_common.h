{# What AVX2 and AVX-512 do alike, but for the width. #}
{% macro common(bits) %}
{% set mm = "_mm%d" % bits %}
#include <immintrin.h>

typedef __m{{ bits }}i v_value;

typedef __m{{ bits }}i v_sum;

typedef __m{{ bits }}i v_operand8;

typedef __m{{ bits }}i v_operand16;

#define v_splat {{ mm }}_set1_epi16

#define v_load16(from) {{ mm }}_loadu_si{{ bits }}((const __m{{ bits }}i *)(from))

#define v_store16(to, x) {{ mm }}_storeu_si{{ bits }}((__m{{ bits }}i *)(to), x)

#define v_add {{ mm }}_adds_epi16

#define v_sub {{ mm }}_subs_epi16

#define v_maximum {{ mm }}_max_epi16

#define v_minimum {{ mm }}_min_epi16

#define v_if_positive(x, height) {{ mm }}_mullo_epi16(v_minimum(v_maximum(x, v_zero()), v_splat(1)), v_splat(height))

#define v_saturate8(x) v_maximum(v_minimum(x, v_splat(127)), v_splat(-128))

#define v_zero {{ mm }}_setzero_si{{ bits }}

#define v_pack {{ mm }}_packs_epi32

static INLINE v_value v_broadcast16(const void *x)
{
    int32_t group;
    memcpy(&group, x, sizeof group);
    return {{ mm }}_set1_epi32(group);
}

/* The byte products want one side unsigned; the bias takes the 128 back. */
#define v_broadcast8(x) {{ mm }}_xor_si{{ bits }}(v_broadcast16(x), {{ mm }}_set1_epi8(-128))

/* Holds a sum in its register. Without this, GCC copies and spills the sums in every iteration. */
static INLINE v_sum v_pinned(v_sum sum)
{
#if !defined(__clang__) && defined(__AVX{{ "512F" if bits == 512 else "2" }}__)
    __asm__("" : "+v"(sum));
#endif
    return sum;
}

#define v_load32 v_load16

#define v_times(sum, multiplier) {{ mm }}_mullo_epi32(sum, v_load32(multiplier))

#define v_shifted(sum, shift) {{ mm }}_srav_epi32(sum, v_load32(shift))

#define v_rescale(sum, bias, shift) v_shifted({{ mm }}_add_epi32(sum, v_load32(bias)), shift)

static INLINE v_sum v_rounded(v_sum product, int shift)
{
    const v_sum sign = {{ mm }}_or_si{{ bits }}({{ mm }}_srai_epi32(product, 31), {{ mm }}_set1_epi32(1));
    const v_sum half = {{ mm }}_set1_epi32(1 << (shift - 1));
    const v_sum nudged = {{ mm }}_add_epi32({{ mm }}_add_epi32(product, half), sign);
    return {{ mm }}_sra_epi32(nudged, _mm_cvtsi32_si128(shift));
}

static INLINE v_value v_mul(v_value a, v_value b, int shift)
{
    const v_value low = {{ mm }}_mullo_epi16(a, b), high = {{ mm }}_mulhi_epi16(a, b);
    const v_sum first = {{ mm }}_unpacklo_epi16(low, high), second = {{ mm }}_unpackhi_epi16(low, high);
    return v_pack(v_rounded(first, shift), v_rounded(second, shift));
}

/* `mul` in 16-bit lanes, for gate >= 0. Adding the product's sign carries into the kept bits
 * only if the dropped ones hold one pattern, which v_nudge looks for. */
static INLINE v_value v_gate(v_value a, v_value gate, int shift)
{
    const v_value low = {{ mm }}_mullo_epi16(a, gate), negative = {{ mm }}_srai_epi16(a, 15);
    if (shift == 15) {
        const v_value edge = {{ mm }}_sub_epi16(v_splat(0x3FFF), negative);
        const v_value dropped = {{ mm }}_and_si{{ bits }}(low, v_splat(0x7FFF));
        return v_nudge({{ mm }}_mulhrs_epi16(a, gate), dropped, edge, a);
    }
    const v_value edge = {{ mm }}_xor_si{{ bits }}(negative, v_splat(-1));
    const v_value high = v_nudge({{ mm }}_mulhi_epi16(a, gate), low, edge, a);
    return {{ mm }}_mulhrs_epi16(high, v_splat((int16_t)(1 << (31 - shift))));
}

static INLINE v_value v_sigmoid(v_value x)
{
    const v_value u = {{ mm }}_min_epu16({{ mm }}_abs_epi16(x), v_splat(32639));
    v_value base, slope;
    v_look_up({{ mm }}_srli_epi16(u, 7), &base, &slope);
    const v_value y = {{ mm }}_avg_epu16(base, {{ mm }}_mulhi_epu16({{ mm }}_slli_epi16(u, 9), slope));
    return v_mirror(y, x, 16384);
}

static INLINE v_value v_tanh(v_value x, int stretch)
{
    v_value u = {{ mm }}_min_epu16({{ mm }}_abs_epi16(x), v_splat((int16_t)(16320 / stretch)));
    if (stretch == 3) u = {{ mm }}_add_epi16({{ mm }}_add_epi16(u, u), u);
    if (stretch > 3) u = {{ mm }}_mullo_epi16(u, v_splat((int16_t)stretch));
    v_value base, slope;
    v_look_up({{ mm }}_srli_epi16(u, 6), &base, &slope);
    const v_value rest = {{ mm }}_and_si{{ bits }}({{ mm }}_slli_epi16(u, 9), v_splat(0x7E00));
    const v_value start = {{ mm }}_xor_si{{ bits }}(base, v_splat(-32768));
    return v_mirror({{ mm }}_add_epi16(start, {{ mm }}_mulhrs_epi16(rest, slope)), x, 0);
}

#define v_broadcast16_from8(x) v_broadcast16((const int16_t[]){(x)[0], (x)[1]})
{% endmacro %}
