// Matrix product on slices of four columns, where `a` is not transposed.
// A work-item computes PIXELS rows of SLICES slices. Neighbouring work-items share their weights.
<%namespace name="product" file="product.mako"/>
<%
weights = plan.module("slices/weights.py").PackedWeights.declare(plan, b, gemm.b_strides, (1, K, N), SLICES, WEIGHTS)
source, strips = weights.operand(a), cdiv(M, PIXELS)
%>
${product.pack(weights)}

${kernel("matmul", source, weights.reader, y, items=[weights.blocks * strips], local=[WG])} {
    const int item = get_global_id(0);
    if (item >= ${weights.blocks * strips}) return;
    const int block = item / ${strips}, m = item % ${strips};
    ${product.declare_sums(weights)}
    <%product:each_slice weights="${weights}" terms="${4}">
        ${source.ctype}4 pixels[${PIXELS}];
        #pragma unroll
        for (int i = 0; i < ${PIXELS}; i++) {
            pixels[i] = ${source.load((f"min(m + i * {strips}, {M - 1})", "slice * 4"), 4, aligned=True)};
        }
        ${product.accumulate(weights, "0", "pixels[i]")}
    </%product:each_slice>
    ${product.store(weights, (f"m + i * {strips}",), f"m + i * {strips} < {M}")}
}
