typedef int8x8_t v_operand8;

#define v_broadcast8(x) vcreate_s8((uint32_t)v_word(x))

#define v_add_products8(sum, x, weights) vdotq_lane_s32(sum, weights, x, 0)
