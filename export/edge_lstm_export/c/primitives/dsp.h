/* The DSP extension: Cortex-M4, M7 and M33, and the ARMv6 of a Pi Zero. Two rows share each
 * halfword of weights, the second in the high byte. */

typedef uint64_t __attribute__((aligned(4), may_alias)) s_operand8;

typedef int32_t s_operand16;

{# GCC has had builtins for these instructions only since version 10. They optimise better. #}
{% macro instruction(name, mnemonic, parameters, arguments, operands) %}
static INLINE int32_t {{ name }}(int32_t {{ parameters | join(", int32_t ") }})
{
#if __GNUC__ >= 10 || defined(__clang__)
    return (int32_t)__builtin_arm_{{ mnemonic }}({{ arguments }});
#else
    int32_t result;
    __asm__("{{ mnemonic }} %0, {{ operands }}" : "=r"(result) : "r"({{ parameters | join('), "r"(') }}));
    return result;
#endif
}
{% endmacro %}
{{ instruction("s_saturate8", "ssat", ["x"], "x, 8", "#8, %1") }}
{{ instruction("s_saturate16", "ssat", ["x"], "x, 16", "#16, %1") }}
{{ instruction("s_usat14", "usat", ["x"], "x, 14", "#14, %1") }}
{{ instruction("s_usat15", "usat", ["x"], "x, 15", "#15, %1") }}
{{ instruction("s_smlad", "smlad", ["a", "b", "sum"], "a, b, sum", "%1, %2, %3") }}
{{ instruction("s_smlawb", "smlawb", ["a", "b", "sum"], "a, b, sum", "%1, %2, %3") }}
static INLINE int32_t s_word(const void *from)
{
    int32_t word;
    memcpy(&word, from, sizeof word);
    return word;
}

/* The library's versions would add 400 bytes of flash. `move` only ever moves downwards. */
static NOINLINE void move(volatile void *to, const void *from, size_t bytes)
{
    for (size_t k = 0; k < bytes; k++) ((volatile char *)to)[k] = ((const char *)from)[k];
}

static INLINE void clear(volatile void *to, size_t bytes)
{
    while (bytes) ((volatile char *)to)[--bytes] = 0;
}

static INLINE void s_prepare8(int16_t *to, const int8_t *from, size_t count)
{
    for (size_t k = 0; k < count; k++) to[k] = from[k];
}

/* Left to itself, the compiler splits this into two loads. */
static INLINE s_operand8 s_broadcast8(const int16_t *from)
{
    s_operand8 both;
    __asm__ volatile("ldrd %Q0, %R0, %1" : "=&r"(both) : "m"(*(const s_operand8 *)from));
    return both;
}

/* Here a halfword is 256 * second + first, and is multiplied as it stands, with no unpacking.
 * s_second takes the first row's share out afterwards. */
static INLINE void s_dot8(s_sum *first, s_sum *both, s_operand8 x, const int16_t *w, int count)
{
    uint64_t weights = s_broadcast8(w);
    (void)count;
    __asm__ volatile("smlad %1, %Q2, %Q3, %1\n\tsxtb16 %Q2, %Q2\n\tsmlad %0, %Q2, %Q3, %0\n\t"
                     "smlad %1, %R2, %R3, %1\n\tsxtb16 %R2, %R2\n\tsmlad %0, %R2, %R3, %0"
                     : "+r"(*first), "+r"(*both), "+&r"(weights) : "r"(x));
}

#define s_first(first) ((int32_t)((uint32_t)(first) << 8))

#define s_second(first, both) ((int32_t)((uint32_t)(both) - (uint32_t)(first)))

#define s_broadcast16 s_word

#define s_broadcast16_from8(x) s_word((const int16_t[]){(x)[0], (x)[1]})

static INLINE void s_dot16(s_sum *first, s_sum *second, s_operand16 x, const int16_t *w, int count)
{
    int32_t weights = s_word(w), low;
    (void)count;
    __asm__ volatile("sxtb16 %3, %2\n\tsxtb16 %2, %2, ror #8\n\t"
                     "smlad %0, %3, %4, %0\n\tsmlad %1, %2, %4, %1"
                     : "+r"(*first), "+r"(*second), "+&r"(weights), "=&r"(low) : "r"(x));
}

#define s_scaled(sum, multiplier, shift) (s_smlawb(sum, *(multiplier), 1 << ((shift) - 1)) >> (shift))

/* 65536 * sigmoid(k / 24) - 32768. tanh reads it too. */
static const int16_t s_table[257] = {{ ((table - 32768).tolist() + [32767]) | initializer }};

/* Entry k times (grid - rest), plus entry k + 1 times rest. */
static INLINE int32_t s_between(int32_t k, int32_t rest, int32_t grid, int32_t rounding)
{
    return s_smlad(s_word(s_table + k), (rest << 16) - rest + grid, rounding);
}

static INLINE s_value s_sigmoid(s_value x)
{
    const int32_t sign = x >> 31, u = s_usat15((x ^ sign) - sign);
    const int32_t above_half = s_usat14(s_between(u >> 7, u & 127, 128, 128) >> 8);
    return (above_half ^ sign) - sign + 16384;
}

static INLINE s_value s_tanh(s_value x, int stretch)
{
    const int32_t sign = x >> 31, u = s_usat14(((x ^ sign) - sign) * stretch);
    return ((s_between(u >> 6, u & 63, 64, 32) >> 6) ^ sign) - sign;
}
