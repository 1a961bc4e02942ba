/* The CPU's limits: exact int8 multiply-adds from registers, and plain reads from the caches. */
#include <immintrin.h>

#ifdef __AVX512VNNI__
typedef __m512i vector;
#define DOT(sum, x) _mm512_dpbusd_epi32(sum, x, x)
#else
typedef __m256i vector;
#define DOT(sum, x) _mm256_add_epi32(sum, _mm256_madd_epi16(_mm256_maddubs_epi16(x, x), x))
#endif

void multiply(int count, int repeats)
{
    vector sums[10] = {{0}}, x = {0};
    for (long done = 0; done < (long)count * repeats; done += 10 * sizeof x) {
        _Pragma("GCC unroll 10")
        for (int k = 0; k < 10; k++) {
            __asm__ volatile("" : "+v"(x));
            sums[k] = DOT(sums[k], x);
            __asm__ volatile("" : "+v"(sums[k]));
        }
    }
}

void read_bytes(int count, int repeats)
{
    static volatile vector memory[(1 << 20) / sizeof(vector)];
    volatile vector *const end = memory + count / sizeof(vector);
    for (volatile vector *at = memory; at < end; at++) *at = (vector){0};
    while (repeats--) {
        for (volatile vector *at = memory; at < end; at += 4) (void)at[0], (void)at[1], (void)at[2], (void)at[3];
    }
}
