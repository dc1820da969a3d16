// Quantised depthwise convolution. A work-item sums VEC adjacent channels along PIX pixels of an output row.
// VEC widens loads, and PIX spreads the cost of loading the weights; WG is the work-group size.
<%namespace name="fixed" file="fixedpoint.cl.mako"/>
<%
biases = [] if bias is None else [bias]
ints, vectors, runs = vector("int", VEC), K // VEC, cdiv(Q, PIX)
%>
${fixed.requantize(requant, VEC)}
${kernel("depthwise", x, w, *biases, y, items=[N * P * runs * vectors], local=[WG])} {
    const uint id = get_global_id(0);
    if (id >= ${N * P * runs * vectors}) return;
    const int k = id % ${vectors} * ${VEC}, first = id / ${vectors} % ${runs} * ${PIX};
    const int p = id / ${vectors * runs} % ${P}, n = id / ${vectors * runs * P};
    const ${ints} start = ${bias.load("k", VEC) if biases else 0};
    ${ints} weights[${R * S}];
    for (int tap = 0; tap < ${R * S}; tap++) weights[tap] = ${w.load(f"tap * {K} + k", VEC)} - (${w_zero});
    for (int q = first; q < min(first + ${PIX}, ${Q}); q++) {
        ${ints} sum = start;
% if R * S <= 25:
#pragma unroll
% endif
        for (int tap = 0; tap < ${R * S}; tap++) {
            const int row = p * ${rows.stride} + tap / ${S} * ${rows.dilation} - ${rows.before};
            const int col = q * ${cols.stride} + tap % ${S} * ${cols.dilation} - ${cols.before};
            if ((uint)row >= ${H} || (uint)col >= ${W}) continue;
            sum += (${x.load(f"((n * {H} + row) * {W} + col) * {C} + k / {multiplier}", VEC)} - (${x_zero})) * weights[tap];
        }
        ${y.store(f"((n * {P} + p) * {Q} + q) * {K} + k", "requantize(sum, k)", VEC)};
    }
}
