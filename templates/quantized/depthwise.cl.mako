// Quantised depthwise convolution. A work-item sums VEC adjacent channels along PIX pixels of an output row.
// VEC widens loads, and PIX spreads the cost of loading the weights; WG is the work-group size.
// The input's zero point is taken off the sums beforehand, so padding counts as that value.
<%namespace name="fixed" file="fixedpoint.cl.mako"/>
<%
tables = plan.module("quantized/tables.py").Tables(plan, device)
biases = [] if bias is None else [bias]
ints, vectors, runs = vector("int", VEC), K // VEC, cdiv(Q, PIX)
# Floats multiply faster than 32-bit integers, and hold a sum of up to 256 such products exactly.
sums = vector("float" if R * S <= 256 else "int", VEC)
value = x.load(f"corner + r * {rows.dilation * W * C} + s * {cols.dilation * C}", VEC)
%>
<%def name="taps(value)">
% if R * S <= 25:
#pragma unroll
% endif
for (int tap = 0; tap < ${R * S}; tap++) {
    const int r = tap / ${S}, s = tap % ${S};
    const ${ints} value = ${value};
    sum += convert_${sums}(value) * weights[tap];
}
</%def>
${fixed.requantize(requant, VEC, tables=tables)}
${kernel("depthwise", x, w, *biases, *tables.buffers, y, items=[N * P * runs * vectors], local=[WG])} {
    const uint id = get_global_id(0);
    if (id >= ${N * P * runs * vectors}) return;
    const int k = id % ${vectors} * ${VEC}, first = id / ${vectors} % ${runs} * ${PIX};
    const int p = id / ${vectors * runs} % ${P}, n = id / ${vectors * runs * P};
    ${ints} start = ${bias.load("k", VEC) if biases else 0};
    ${sums} weights[${R * S}];
    for (int tap = 0; tap < ${R * S}; tap++) {
        const ${ints} weight = ${w.load(f"tap * {K} + k", VEC)} - (${w_zero});
        start -= weight * ${x_zero};
        weights[tap] = convert_${sums}(weight);
    }
    const int top = p * ${rows.stride} - ${rows.before};
    for (int q = first; q < min(first + ${PIX}, ${Q}); q++) {
        const int left = q * ${cols.stride} - ${cols.before};
        const int corner = ((n * ${H} + top) * ${W} + left) * ${C} + k / ${multiplier};
        ${sums} sum = 0;
        if (top >= 0 && top <= ${H - rows.span} && left >= 0 && left <= ${W - cols.span}) {
            ${taps(value)}
        } else {
            ${taps(f"(uint)(top + r * {rows.dilation}) < {H} && (uint)(left + s * {cols.dilation}) < {W} ? {value} : ({ints})({x_zero})")}
        }
        ${y.store(f"((n * {P} + p) * {Q} + q) * {K} + k", f"requantize(start + convert_{ints}(sum), k)", VEC)};
    }
}
