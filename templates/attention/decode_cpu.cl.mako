// Attention for few queries on a CPU. A work-item takes one query through its keys, a vector of them at a time.
// A lane is a key in the softmax, and an element of a head in the two products.
<%namespace name="scores" file="scores.mako"/>
<%
vectors = plan.module("lib/vectors.py")
width = min(queries.run, keys.run, 16 if device.vector_width >= 16 else 8)
wide = min(values.run, 16)
vec, sum_vec = vector("float", width), vector("float", wide)
%>
// Adds neighbouring lanes: those of a in the lower half, and those of b in the upper.
static inline ${vec} add_pairs(${vec} a, ${vec} b) {
    return (${vec})(a.even, b.even) + (${vec})(a.odd, b.odd);
}
${scores.signature("attend_row", [T, heads], [1, 1])} {
    const int row = get_global_id(0), head = get_global_id(1);
    ${scores.find_head("head")}
    ${vec} asked[${D // width}], totals = 0;
    ${sum_vec} sums[${E // wide}];
    for (int d = 0; d < ${D // width}; d++) asked[d] = ${q.load(f"q_first + row * {queries.pitch} + d * {width}", width, True)};
    for (int e = 0; e < ${E // wide}; e++) sums[e] = 0;
    float top = -FLT_MAX;
    const int end = ${scores.seen("row")};
    for (int first = 0; first < end; first += ${width}) {
        const int count = min(end - first, ${width});
        ${vec} products[${width}];
        #pragma unroll
        for (int i = 0; i < ${width}; i++) {
            const int from = k_first + min(first + i, end - 1) * ${keys.pitch};
            products[i] = 0;
            #pragma unroll 8
            for (int d = 0; d < ${D // width}; d++) products[i] += asked[d] * ${k.load(f"from + d * {width}", width, True)};
        }
        ${vec} block = ${vectors.tree([f"products[{i}]" for i in range(width)], "add_pairs({}, {})".format)};
% if bias or mask:
        for (int i = 0; i < count; i++) {
            ${scores.adjust("((float *)&block)[i]", "row", "first + i")}
        }
% else:
        ${scores.adjust("block", "row", "first")}
% endif
        block = (int${width})(${", ".join(map(str, range(width)))}) < count ? block : (${vec})(-INFINITY);
        if (any(block > top)) {
            ${vectors.fold_lanes("float", "higher", "block", width, "fmax({}, {})".format)}
            const float kept = exp(top - higher);
            top = higher;
            totals *= kept;
            for (int e = 0; e < ${E // wide}; e++) sums[e] *= kept;
        }
        float powers[${width}];
        const ${vec} block_powers = exp(block - top);
        totals += block_powers;
        vstore${width}(block_powers, 0, powers);
        for (int i = 0; i < count; i++) {
            #pragma unroll 8
            for (int e = 0; e < ${E // wide}; e++)
                sums[e] += powers[i] * ${v.load(f"v_first + (first + i) * {values.pitch} + e * {wide}", wide, True)};
        }
    }
    ${vectors.fold_lanes("float", "total", "totals", width, "{} + {}".format)}
    for (int e = 0; e < ${E // wide}; e++)
        ${y.store(f"y_first + row * {results.pitch} + e * {wide}", capture(scores.normalised, "sums[e]", "total", sum_vec), wide)};
}
