{% from "x86_common.h" import common %}
{{ common(512) }}
#define v_load8(from) _mm512_cvtepi8_epi16(_mm256_loadu_si256((const __m256i *)(from)))

#define v_store8(to, x) _mm256_storeu_si256((__m256i *)(to), _mm512_cvtepi16_epi8(x))

#define v_dot8(sum, x, w, count) v_pinned(_mm512_dpbusd_epi32(sum, x, v_load16(w)))

#define v_dot16(sum, x, w, count) v_pinned(_mm512_dpwssd_epi32(sum, x, v_load16(w)))

/* x, moved one step in the direction of `sign` where a equals b. */
static INLINE v_value v_nudge(v_value x, v_value a, v_value b, v_value sign)
{
    const v_value step = _mm512_or_si512(_mm512_srai_epi16(sign, 15), v_splat(1));
    return _mm512_mask_add_epi16(x, _mm512_cmpeq_epi16_mask(a, b), x, step);
}

/* y, reflected about `centre` where x < 0. */
static INLINE v_value v_mirror(v_value y, v_value x, int16_t centre)
{
    return _mm512_mask_sub_epi16(y, _mm512_movepi16_mask(x), v_splat((int16_t)(-2 * centre)), y);
}

/* Three tables of 128: the first half, its slopes, and the flat second half, whose entries are
 * small enough to hold (65535 - value) * 16 + slope. */
static const uint16_t v_table[384] __attribute__((aligned(64))) = {{ (table[:128].tolist() + slope[:128].tolist() + ((65535 - table[128:]) * 16 + slope[128:]).tolist()) | initializer }};

static INLINE v_value v_among128(const uint16_t *table, v_value k, __mmask32 upper)
{
    const v_value low = _mm512_permutex2var_epi16(v_load16(table), k, v_load16(table + 32));
    const v_value high = _mm512_permutex2var_epi16(v_load16(table + 64), k, v_load16(table + 96));
    return _mm512_mask_blend_epi16(upper, low, high);
}

static INLINE void v_look_up(v_value k, v_value *base, v_value *slope)
{
    const __mmask32 upper = _mm512_test_epi16_mask(k, v_splat(64));
    const __mmask32 flat = _mm512_test_epi16_mask(k, v_splat(128));
    const v_value both = v_among128(v_table + 256, k, upper);
    *base = _mm512_mask_sub_epi16(v_among128(v_table, k, upper), flat, v_splat(-1), _mm512_srli_epi16(both, 4));
    *slope = _mm512_mask_blend_epi16(flat, v_among128(v_table + 128, k, upper), _mm512_and_si512(both, v_splat(15)));
}
