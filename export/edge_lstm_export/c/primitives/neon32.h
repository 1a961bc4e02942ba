/* 32-bit NEON looks up only short tables, so each lane is loaded by itself. */
static INLINE void v_look_up(v_value k, v_value *base, v_value *next)
{
    int16x8x2_t found = { {k, k} };
{% for lane in range(8) %}
    found = vld2q_lane_s16(v_table + vgetq_lane_s16(k, {{ lane }}), found, {{ lane }});
{% endfor %}
    *base = found.val[0];
    *next = found.val[1];
}
