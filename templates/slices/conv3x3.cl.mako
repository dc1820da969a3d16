// 3x3 convolution on four-channel slices, with one group and no dilation along a row.
// A work-item computes PIXELS neighbours in a row, for SLICES slices. It reads each input once for all three taps.
<%namespace name="product" file="product.mako"/>
<%
weights = plan.module("slices/weights.py").PackedWeights.declare(plan, w, (K, 1), (9, C, K), SLICES, WEIGHTS)
source, grid = weights.operand(x), (weights.blocks, N, P, cdiv(Q, PIXELS))
span = (PIXELS - 1) * cols.stride + 3
%>
${product.pack(weights)}

${kernel("conv3x3", source, weights.reader, y, items=[prod(grid)], local=[WG])} {
    const int item = get_global_id(0);
    if (item >= ${prod(grid)}) return;
<% block, n, p, strip = unravel("item", grid) %>
    const int block = ${block}, n = ${n}, p = ${p}, q = ${strip} * ${PIXELS};
    ${product.declare_sums(weights)}
    #pragma unroll 1
    for (int r = 0; r < 3; r++) {
        const int row = p * ${rows.stride} + r * ${rows.dilation} - ${rows.before};
        <%product:each_slice weights="${weights}" terms="${12}">
            ${source.ctype}4 pixels[${span}];
            #pragma unroll
            for (int i = 0; i < ${span}; i++) {
                const int col = q * ${cols.stride} + i - ${cols.before};
                const bool inside = row >= 0 && row < ${H} && col >= 0 && col < ${W};
                pixels[i] = ${source.load(("n", "row", "col", "slice * 4"), 4, aligned=True, inside="inside")};
            }
            #pragma unroll
            for (int s = 0; s < 3; s++) {
                ${product.accumulate(weights, "r * 3 + s", f"pixels[i * {cols.stride} + s]")}
            }
        </%product:each_slice>
    }
    ${product.store(weights, ("n", "p", "q + i"), f"q + i < {Q}")}
}
