{% from "float_activations.h" import activations %}
#include <immintrin.h>

typedef __m256 vf_value;

typedef __m256 vf_sum;

typedef __m256 vf_operand;

typedef __m256 vf_mask;

#define vf_splat _mm256_set1_ps

#define vf_load _mm256_loadu_ps

#define vf_store _mm256_storeu_ps

/* Hides where x came from, so that no flag lets the compiler fuse or reorder around it. */
static INLINE vf_value vf_rounded(vf_value x)
{
#ifdef __AVX__
    __asm__("" : "+x"(x));
#endif
    return x;
}

{% for op in ("add", "sub", "mul") %}
#define vf_{{ op }}(a, b) {{ "vf_rounded" if exact }}(_mm256_{{ op }}_ps(a, b))

{% endfor %}
{% if exact %}
/* A true division. Fast-math flags would allow a product with an estimate of the reciprocal. */
static INLINE vf_value vf_div(vf_value a, vf_value b)
{
#ifdef __AVX__
    __asm__("vdivps { %1, %0, %0|%0, %0, %1}" : "+x"(a) : "x"(b));
    return a;
#else
    return _mm256_div_ps(a, b);
#endif
}
{% else %}
#define vf_div _mm256_div_ps
{% endif %}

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

#define vf_bits _mm256_castps_si256

#define vf_size(x) _mm256_and_si256(vf_bits(x), _mm256_set1_epi32(0x7FFFFFFF))

/* On the bits, so that NaN is caught whatever the compiler assumes of floats. */
#define vf_below(x, limit) _mm256_castsi256_ps(_mm256_cmpgt_epi32(vf_bits(limit), vf_size(x)))

/* On the bits, so that a subnormal is not 0 even where the FPU flushes it. b is never NaN. */
static INLINE vf_mask vf_equal(vf_value a, vf_value b)
{
    const __m256i zeros = _mm256_cmpeq_epi32(vf_size(_mm256_or_ps(a, b)), _mm256_setzero_si256());
    return _mm256_castsi256_ps(_mm256_or_si256(_mm256_cmpeq_epi32(vf_bits(a), vf_bits(b)), zeros));
}

#define vf_select(mask, a, b) _mm256_blendv_ps(b, a, mask)

{{ activations("vf") }}
