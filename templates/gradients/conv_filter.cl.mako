// Gradient of a convolution's filter. A work-item sums one weight's products over a share of the output's rows.
// SPLIT is the number of shares, which a second launch adds: small filters need many. WG is the work-group size.
<%namespace name="window" file="window.mako"/>
<%namespace name="sliding" file="lib/sliding.mako"/>
<%namespace name="output" file="lib/gemm_output.mako"/>
<%
splits = max(1, min(SPLIT, N * P, 2**22 // y.size))
out = plan.scratch("partial", splits * y.size) if splits > 1 else y
%>
${kernel("filter_gradient", x, dy, out, items=[y.size, splits], local=[WG, 1])} {
    const int i = get_global_id(0), split = get_global_id(1);
    if (i >= ${y.size}) return;
    const int k = i % ${K}, s = i / ${depth * K} % ${S}, r = i / ${S * depth * K};
    const int c = k / ${K // groups} * ${depth} + i / ${K} % ${depth};
    float sum = 0;
    for (int line = split; line < ${N * P}; line += ${splits}) {
        const int n = line / ${max(P, 1)}, p = line % ${max(P, 1)};
        const int row = p * ${rows.stride} + r * ${rows.dilation} - ${rows.before};
        for (int q = 0; q < ${Q}; q++) {
            const int col = q * ${cols.stride} + s * ${cols.dilation} - ${cols.before};
            const float met = (uint)row < ${H} && (uint)col < ${W} ? ${x.load(sliding.input_index("row", "col", "c"))} : 0;
            sum += met * ${dy.load(window.output_index("k"))};
        }
    }
    ${out.store(f"split * {y.size} + i", "sum")};
}
% if splits > 1:

${output.add_splits("add_splits", out, y, splits)}
% endif
