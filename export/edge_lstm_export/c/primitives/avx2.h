{% from "x86_common.h" import common %}
{{ common(256) }}
#define v_load8(from) _mm256_cvtepi8_epi16(_mm_loadu_si128((const __m128i *)(from)))

static INLINE void v_store8(int8_t *to, v_value x)
{
    const __m128i bytes = _mm_packs_epi16(_mm256_castsi256_si128(x), _mm256_extracti128_si256(x, 1));
    _mm_storeu_si128((__m128i *)to, bytes);
}

/* vpmaddubsw saturates, but the generator has checked that these weights cannot make it. */
#define v_dot8(sum, x, w, count) \
    v_pinned(_mm256_add_epi32(sum, _mm256_madd_epi16(_mm256_maddubs_epi16(x, v_load16(w)), v_splat(1))))

#define v_dot16(sum, x, w, count) v_pinned(_mm256_add_epi32(sum, _mm256_madd_epi16(x, v_load16(w))))

/* x, moved one step in the direction of `sign` where a equals b. */
static INLINE v_value v_nudge(v_value x, v_value a, v_value b, v_value sign)
{
    return _mm256_sub_epi16(x, _mm256_sign_epi16(_mm256_cmpeq_epi16(a, b), sign));
}

/* y, reflected about `centre` where x < 0. */
static INLINE v_value v_mirror(v_value y, v_value x, int16_t centre)
{
    if (centre == 0) return _mm256_sign_epi16(y, x);
    const v_value reflected = _mm256_sign_epi16(_mm256_sub_epi16(y, v_splat(centre)), x);
    return _mm256_add_epi16(reflected, v_splat(centre));
}

/* The table in the low halves, its slope in the high. */
static const int32_t v_table[256] = {{ (table + slope * 65536) | initializer }};

#define v_entry(k) _mm256_set1_epi32(v_table[k])

static INLINE v_value v_every_other(const volatile uint16_t *k)
{
{% for pair in range(4) %}
    const v_value pair{{ pair }} = _mm256_blend_epi32(v_entry(k[{{ 4 * pair }}]), v_entry(k[{{ 4 * pair + 2 }}]), 0xAA);
{% endfor %}
    return _mm256_blend_epi32(_mm256_blend_epi32(pair0, pair1, 0xCC), _mm256_blend_epi32(pair2, pair3, 0xCC), 0xF0);
}

/* Plain loads, which are as quick as a gather at its best, and do not depend on microcode. */
static INLINE void v_look_up(v_value k, v_value *base, v_value *slope)
{
    uint16_t indices[16];
    v_store16(indices, k);
    const v_value even = v_every_other(indices), odd = v_every_other(indices + 1);
    *base = _mm256_blend_epi16(even, _mm256_slli_epi32(odd, 16), 0xAA);
    *slope = _mm256_blend_epi16(_mm256_srli_epi32(even, 16), odd, 0xAA);
}
