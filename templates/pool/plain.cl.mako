// ${problem.op}, one output for each work-item. The window is clipped to the input. WG is the work-group size.
<%namespace name="sliding" file="/lib/sliding.mako"/>
<% averages = problem.op == "AvgPool" %>
${kernel("pool", x, y, items=[y.size], local=[WG])} {
    const uint index = get_global_id(0);
    if (index >= ${y.size}) return;
    ${sliding.output_position("index")}
    const int top = p * ${rows.stride} - ${rows.before}, left = q * ${cols.stride} - ${cols.before};
    const int first_row = max(top, 0), end_row = min(top + ${R}, ${H});
    const int first_col = max(left, 0), end_col = min(left + ${S}, ${W});
    float pooled = ${"0.0f" if averages else literal(context["lowest"])};
    for (int row = first_row; row < end_row; row++) {
        for (int col = first_col; col < end_col; col++) {
            const float value = ${x.load(sliding.input_index("row", "col", "k"))};
            pooled = ${"pooled + value" if averages else "fmax(pooled, value)"};
        }
    }
    ${y.store("index", "pooled / ((end_row - first_row) * (end_col - first_col))" if averages else "pooled")};
}
