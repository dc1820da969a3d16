// 1x1 convolution on four-channel slices, with one group and no padding. A work-item computes PIXELS pixels for SLICES
// slices. Its pixels lie a whole launch apart, so that neighbouring work-items read neighbouring pixels.
<%namespace name="product" file="product.mako"/>
<%
weights = plan.module("slices/weights.py").PackedWeights.declare(plan, w, (K, 1), (1, C, K), SLICES, WEIGHTS)
source, count, apart = weights.operand(x), N * P * Q, cdiv(N * P * Q, PIXELS)
%>
${product.pack(weights)}

${kernel("conv1x1", source, weights.reader, y, items=[weights.blocks * apart], local=[WG])} {
    const int item = get_global_id(0);
    if (item >= ${weights.blocks * apart}) return;
    const int block = item / ${apart}, first_pixel = item % ${apart};
    int n[${PIXELS}], p[${PIXELS}], q[${PIXELS}];
    #pragma unroll
    for (int i = 0; i < ${PIXELS}; i++) {
        const int pixel = min(first_pixel + i * ${apart}, ${count - 1});
% for name, coordinate in zip("npq", unravel("pixel", (N, P, Q))):
        ${name}[i] = ${coordinate};
% endfor
    }
    ${product.declare_sums(weights)}
    <%product:each_slice weights="${weights}" terms="${4}">
        ${source.ctype}4 pixels[${PIXELS}];
        #pragma unroll
        for (int i = 0; i < ${PIXELS}; i++) {
            pixels[i] = ${source.load(("n[i]", f"p[i] * {rows.stride}", f"q[i] * {cols.stride}", "slice * 4"), 4, aligned=True)};
        }
        ${product.accumulate(weights, "0", "pixels[i]")}
    </%product:each_slice>
    ${product.store(weights, ("n[i]", "p[i]", "q[i]"), f"first_pixel + i * {apart} < {count}")}
}
