// Depthwise convolution, one output for each work-item. WG is the work-group size.
<%namespace name="sliding" file="/lib/sliding.mako"/>
${kernel("depthwise", x, w, y, items=[y.size], local=[WG])} {
    const uint index = get_global_id(0);
    if (index >= ${y.size}) return;
    ${sliding.output_position("index")}
    float total = 0.0f;
    for (int r = 0; r < ${R}; r++) {
        const int row = p * ${rows.stride} + r * ${rows.dilation} - ${rows.before};
        for (int s = 0; s < ${S}; s++) {
            const int col = q * ${cols.stride} + s * ${cols.dilation} - ${cols.before};
            const int at = ${sliding.input_index("row", "col", f"k / {multiplier}")};
            const float value = row >= 0 && row < ${H} && col >= 0 && col < ${W} ? ${x.load("at")} : 0.0f;
            total += value * ${w.load(f"(r * {S} + s) * {K} + k")};
        }
    }
    ${y.store("index", "total")};
}
