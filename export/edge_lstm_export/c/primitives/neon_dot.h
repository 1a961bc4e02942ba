#define v_broadcast8(x) vreinterpretq_s8_s32(vdupq_n_s32(v_word(x)))

#define v_dot8(sum, x, w, count) v_pinned(vdotq_s32(sum, vld1q_s8(w), x))
