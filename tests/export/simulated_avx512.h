/* Stands in for <immintrin.h>, so that the AVX-512 variant runs under ASan on any x86 CPU. */
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#include <simde/x86/fma.h>

typedef uint32_t __mmask32;
typedef union { simde__m512i whole; int16_t i16[32]; uint16_t u16[32]; int32_t i32[16]; } Lanes;

#define LANEWISE(name, parameters, field, value) \
    static inline simde__m512i name parameters \
    { \
        Lanes a = {first}, result; \
        for (unsigned k = 0; k < sizeof a.field / sizeof *a.field; k++) result.field[k] = value; \
        return result.whole; \
    }

/* Those that SIMDe 0.7 lacks. */
#undef _mm512_mulhi_epu16
#undef _mm512_mask_sub_epi16
#undef _mm512_srai_epi32
#undef _mm512_sra_epi32
#undef _mm512_srav_epi32
#undef _mm512_test_epi16_mask
#undef _mm512_cmpeq_epi16_mask
LANEWISE(_mm512_mulhi_epu16, (simde__m512i first, simde__m512i b), u16, (uint32_t)a.u16[k] * (Lanes){b}.u16[k] >> 16)
LANEWISE(_mm512_mask_sub_epi16, (simde__m512i first, __mmask32 m, simde__m512i b, simde__m512i c), u16,
         m >> k & 1 ? (Lanes){b}.u16[k] - (Lanes){c}.u16[k] : a.u16[k])
LANEWISE(_mm512_srai_epi32, (simde__m512i first, int count), i32, a.i32[k] >> count)
LANEWISE(_mm512_srav_epi32, (simde__m512i first, simde__m512i b), i32, a.i32[k] >> (Lanes){b}.i32[k])
#define _mm512_sra_epi32(x, count) _mm512_srai_epi32(x, _mm_cvtsi128_si32(count))

static inline __mmask32 _mm512_cmpeq_epi16_mask(simde__m512i a, simde__m512i b)
{
    __mmask32 mask = 0;
    for (int k = 0; k < 32; k++) mask |= (__mmask32)((Lanes){a}.i16[k] == (Lanes){b}.i16[k]) << k;
    return mask;
}

#define _mm512_test_epi16_mask(a, b) ~_mm512_cmpeq_epi16_mask(_mm512_and_si512(a, b), _mm512_setzero_si512())
