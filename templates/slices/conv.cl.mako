// Convolution on four-channel slices. A work-item computes PIXELS neighbours in a row, for SLICES slices.
// With groups, a group's inputs must be whole slices, and its filters whole blocks of SLICES slices.
<%namespace name="product" file="product.mako"/>
<%
weights = plan.module("slices/weights.py").PackedWeights.declare(plan, w, (K, 1), (R * S, C // groups, K), SLICES, WEIGHTS)
source, grid = weights.operand(x), (weights.blocks, N, P, cdiv(Q, PIXELS))
%>
${product.pack(weights)}

${kernel("conv", source, weights.reader, y, items=[prod(grid)], local=[WG])} {
    const int item = get_global_id(0);
    if (item >= ${prod(grid)}) return;
<% block, n, p, strip = unravel("item", grid) %>
    const int block = ${block}, n = ${n}, p = ${p}, q = ${strip} * ${PIXELS};
    const int first_channel = block * ${4 * SLICES} / ${K // groups} * ${C // groups if groups > 1 else 0};
    ${product.declare_sums(weights)}
    for (int r = 0; r < ${R}; r++) {
        const int row = p * ${rows.stride} + r * ${rows.dilation} - ${rows.before};
        for (int s = 0; s < ${S}; s++) {
            <%product:each_slice weights="${weights}" terms="${4}">
                ${source.ctype}4 pixels[${PIXELS}];
                #pragma unroll
                for (int i = 0; i < ${PIXELS}; i++) {
                    const int col = (q + i) * ${cols.stride} + s * ${cols.dilation} - ${cols.before};
                    const bool inside = row >= 0 && row < ${H} && col >= 0 && col < ${W};
                    pixels[i] = ${source.load(("n", "row", "col", "first_channel + slice * 4"), 4, aligned=True, inside="inside")};
                }
                ${product.accumulate(weights, f"r * {S} + s", "pixels[i]")}
            </%product:each_slice>
        }
    }
    ${product.store(weights, ("n", "p", "q + i"), f"q + i < {Q}")}
}
