/* Plain C, shaped for Cortex-M0+, whose only quick loads are unsigned. Weights and inputs are
 * stored with an offset, and sums wrap modulo 2^32 on their way to a result that fits. */

typedef uint32_t s_sum;

typedef uint32_t s_operand8;

typedef uint32_t s_operand16;

{% for bits in (8, 16) %}
static NOINLINE s_sum s_prepare{{ bits }}(uint{{ bits }}_t *to, const int{{ bits }}_t *from, size_t count)
{
    s_sum total = 0;
    do {
        count--;
        total += to[count] = (uint{{ bits }}_t)((uint{{ bits }}_t)from[count] ^ {{ 2 ** (bits - 1) }}U);
    } while (count);
    return 0 - 128 * total;
}

static INLINE s_operand{{ bits }} s_broadcast{{ bits }}(const uint{{ bits }}_t *x) { return *x; }

#define s_dot{{ bits }}(sum, x, w, count) s_pinned((sum) + (x) * *(w))

{% endfor %}
/* Keeps the sums in the eight low registers, and the compiler from running ahead and spilling. */
static INLINE s_sum s_pinned(s_sum sum)
{
#if GNU_C && defined(__thumb__) && !defined(__thumb2__)
    __asm__ volatile("" : "+l"(sum));
#endif
    return sum;
}

static INLINE s_value s_rescale(s_sum sum, const int32_t *bias, const uint8_t *shift)
{
    return (int32_t)(sum + (uint32_t)*bias) >> *shift;
}
