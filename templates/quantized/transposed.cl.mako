// Quantised transposed convolution. A work-item gathers the taps that reach one output element; WG is the work-group size.
<%namespace name="fixed" file="fixedpoint.cl.mako"/>
<%
biases = [] if bias is None else [bias]
tables = plan.module("quantized/tables.py").Tables(plan, device)
%>
${fixed.requantize(requant, tables=tables)}
${kernel("transposed", x, w, *biases, *tables.buffers, y, items=[y.size], local=[WG])} {
    const int i = get_global_id(0);
    if (i >= ${y.size}) return;
    const int c = i % ${C}, col = i / ${C} % ${W}, row = i / ${C * W} % ${H}, n = i / ${C * W * H};
    int sum = ${bias.load("c") if biases else 0};
    for (int r = 0; r < ${R}; r++) {
        const int down = row + ${rows.before} - r * ${rows.dilation}, p = down / ${rows.stride};
        if (down < 0 || down % ${rows.stride} || p >= ${P}) continue;
        for (int s = 0; s < ${S}; s++) {
            const int across = col + ${cols.before} - s * ${cols.dilation}, q = across / ${cols.stride};
            if (across < 0 || across % ${cols.stride} || q >= ${Q}) continue;
            const int pixel = ((n * ${P} + p) * ${Q} + q) * ${K}, tap = ((r * ${S} + s) * ${C} + c) * ${K};
            for (int k = 0; k < ${K}; k++) sum += (${x.load("pixel + k")} - (${x_zero})) * (${w.load("tap + k")} - (${w_zero}));
        }
    }
    ${y.store("i", "requantize(sum, c)")};
}
