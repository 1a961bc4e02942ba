{% macro activations(p) %}
/* A rational fit, within 4e-7 of tanh. */
static INLINE {{ p }}_value {{ p }}_tanh({{ p }}_value unclamped)
{
    const {{ p }}_value x = {{ p }}_clamp(unclamped, -8.5f, 8.5f), z = {{ p }}_mul(x, x);
    {{ p }}_value top = {{ p }}_splat(1.4250391e-08f), bottom = {{ p }}_splat(8.137296e-07f);
{% for top, bottom in [("2.1237047e-05", "0.00033474577"), ("0.0035331594", "0.026019437"), ("0.13412513", "0.46745837"), ("1.0", "1.0")] %}
    top = {{ p }}_fma(top, z, {{ p }}_splat({{ top }}f));
    bottom = {{ p }}_fma(bottom, z, {{ p }}_splat({{ bottom }}f));
{% endfor %}
    return {{ p }}_div({{ p }}_mul(x, top), bottom);
}

static INLINE {{ p }}_value {{ p }}_sigmoid({{ p }}_value x)
{
    const {{ p }}_value half = {{ p }}_splat(0.5f);
    return {{ p }}_fma({{ p }}_tanh({{ p }}_mul(x, half)), half, half);
}
{% endmacro %}
