// Direct convolution, one work-item an output element. WG is the work-group size.
<% depth = C // groups %>
${kernel("conv", x, w, y, items=[y.size], local=[WG])} {
    const int i = get_global_id(0);
    if (i >= ${y.size}) return;
    const int k = i % ${K}, q = i / ${K} % ${Q}, p = i / ${K * Q} % ${P}, n = i / ${K * Q * P};
    const int first_channel = k / ${K // groups} * ${depth};
    float sum = 0;
    for (int r = 0; r < ${R}; r++) {
        const int row = p * ${rows.stride} + r * ${rows.dilation} - ${rows.before};
        for (int s = 0; s < ${S}; s++) {
            const int col = q * ${cols.stride} + s * ${cols.dilation} - ${cols.before};
            if (row < 0 || row >= ${H} || col < 0 || col >= ${W}) continue;
            const int pixel = ((n * ${H} + row) * ${W} + col) * ${C} + first_channel;
            const int tap = (r * ${S} + s) * ${depth * K} + k;
            for (int c = 0; c < ${depth}; c++) sum += ${x.load("pixel + c")} * ${w.load(f"tap + c * {K}")};
        }
    }
    ${y.store("i", "sum", column="k")};
}
