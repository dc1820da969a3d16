// A product with blocks as they are stored, one work-item an output element. WG is the work-group size.
<%namespace name="stored" file="/blocks/stored.mako"/>
${stored.define(block)}

${kernel("product", x, w, y, items=[y.size], local=[WG])} {
    const int i = get_global_id(0);
    if (i >= ${y.size}) return;
    const int m = i / ${max(N, 1)}, n = i % ${max(N, 1)};
    float4 sums = 0;
    for (int k = 0; k < ${K}; k += 4) sums += ${x.load(f"m * {K} + k", 4, True)} * stored_weights(${w} + n * ${w.shape[1]}, k);
    const float sum = sums.s0 + sums.s1 + sums.s2 + sums.s3;
    ${y.store("i", "sum", column="n")};
}
