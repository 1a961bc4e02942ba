{% from "float_activations.h" import activations %}
#include <immintrin.h>

typedef __m256 vf_value;

typedef __m256 vf_sum;

typedef __m256 vf_operand;

typedef __m256 vf_mask;

#define vf_splat _mm256_set1_ps

#define vf_load _mm256_loadu_ps

#define vf_store _mm256_storeu_ps

#define vf_add _mm256_add_ps

#define vf_sub _mm256_sub_ps

#define vf_mul _mm256_mul_ps

#define vf_div _mm256_div_ps

#define vf_fma _mm256_fmadd_ps

#define vf_maximum _mm256_max_ps

#define vf_minimum _mm256_min_ps

#define vf_if_positive(x, height) _mm256_and_ps(_mm256_cmp_ps(x, vf_zero(), _CMP_GT_OQ), vf_splat(height))

#define vf_zero _mm256_setzero_ps

#define vf_broadcast _mm256_broadcast_ss

#define vf_dot(sum, x, w, count) vf_fma(x, vf_load(w), sum)

static INLINE vf_value vf_load16(const int16_t *from)
{
    return _mm256_cvtepi32_ps(_mm256_cvtepi16_epi32(_mm_loadu_si128((const __m128i *)from)));
}

static INLINE void vf_store16(int16_t *to, vf_value x)
{
    const __m256i n = _mm256_cvtps_epi32(x);
    const __m128i both = _mm_packs_epi32(_mm256_castsi256_si128(n), _mm256_extracti128_si256(n, 1));
    _mm_storeu_si128((__m128i *)to, both);
}

static INLINE vf_value vf_clamp(vf_value x, float low, float high)
{
    return vf_maximum(vf_minimum(x, vf_splat(high)), vf_splat(low));
}

static INLINE vf_mask vf_below(vf_value x, vf_value limit)
{
    return _mm256_cmp_ps(_mm256_andnot_ps(vf_splat(-0.0f), x), limit, _CMP_LT_OQ);
}

#define vf_equal(a, b) _mm256_cmp_ps(a, b, _CMP_EQ_OQ)

#define vf_select(mask, a, b) _mm256_blendv_ps(b, a, mask)

{{ activations("vf") }}
