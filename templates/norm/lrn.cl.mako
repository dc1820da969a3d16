// Local response normalisation, one output for each work-item. WG is the work-group size.
<% roots = {0.5: "rsqrt(norm)", 0.75: "rsqrt(norm) * rsqrt(sqrt(norm))", 1.0: "(1.0f / norm)"} %>
${kernel("lrn", x, y, items=[y.size], local=[WG])} {
    const int index = get_global_id(0);
    if (index >= ${y.size}) return;
    const int c = (uint)index % ${C};
    float total = 0.0f;
    for (int d = ${-radius}; d <= ${radius}; d++) {
        const float value = (uint)(c + d) < ${C} ? ${x.load("index + d")} : 0.0f;
        total = fma(value, value, total);
    }
    const float norm = fma(${literal(float(alpha))}, total, ${literal(float(bias))});
    ${y.store("index", f"{x.load('index')} * {roots.get(beta, f'pow(norm, {literal(-float(beta))})')}", column="c")};
}
