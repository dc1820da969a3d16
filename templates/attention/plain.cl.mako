// Attention a row at a time, for any strides and head size. It suits few queries, as in decoding.
// TEAM work-items share a row's keys. Each keeps a running softmax of its own, and they are merged at the end.
<%namespace name="scores" file="scores.mako"/>
<%
widest = 4 if device.kind == "gpu" else 16
deep, wide = min(queries.run, keys.run, widest), min(values.run, widest)
vectors, vec = plan.module("lib/vectors.py"), vector("float", wide)
%>
${scores.signature("attend_row", [heads * T * TEAM], [TEAM])} {
    const int member = get_local_id(0), row = get_group_id(0) % ${T}, head = get_group_id(0) / ${T};
    ${scores.find_head("head")}
    float top = -FLT_MAX, total = 0;
    ${vec} sums[${E // wide}];
    for (int e = 0; e < ${E // wide}; e++) sums[e] = 0;
    for (int key = member; key < ${scores.seen("row")}; key += ${TEAM}) {
        ${vector("float", deep)} products = 0;
        for (int d = 0; d < ${D}; d += ${deep})
            products += ${q.load(f"q_first + row * {queries.pitch} + d * {queries.step}", deep, True)}
                * ${k.load(f"k_first + key * {keys.pitch} + d * {keys.step}", deep, True)};
        ${vectors.fold_lanes("float", "score", "products", deep, "{} + {}".format)}
        ${scores.adjust("score", "row", "key")}
        const float higher = fmax(top, score), kept = exp(top - higher), power = exp(score - higher);
        top = higher;
        total = total * kept + power;
        for (int e = 0; e < ${E // wide}; e++)
            sums[e] = sums[e] * kept + power * ${v.load(f"v_first + key * {values.pitch} + e * {wide * values.step}", wide, True)};
    }
% if TEAM > 1:
    __local float tops[${TEAM}], totals[${TEAM}], parts[${TEAM}][${TEAM + 1}];
    tops[member] = top;
    barrier(CLK_LOCAL_MEM_FENCE);
    float highest = top;
    for (int other = 0; other < ${TEAM}; other++) highest = fmax(highest, tops[other]);
    const float kept = exp(top - highest);
    totals[member] = total * kept;
    barrier(CLK_LOCAL_MEM_FENCE);
    total = 0;
    for (int other = 0; other < ${TEAM}; other++) total += totals[other];
    for (int first = 0; first < ${E}; first += ${TEAM}) {
        for (int e = 0; e < ${TEAM} && first + e < ${E}; e++) parts[member][e] = ((float *)sums)[first + e] * kept;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (first + member < ${E}) {
            float sum = 0;
            for (int other = 0; other < ${TEAM}; other++) sum += parts[other][member];
            ${y.store(f"y_first + row * {results.pitch} + first + member", capture(scores.normalised, "sum", "total", "float"))};
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
% else:
    for (int e = 0; e < ${E // wide}; e++)
        ${y.store(f"y_first + row * {results.pitch} + e * {wide}", capture(scores.normalised, "sums[e]", "total", vec), wide)};
% endif
}
