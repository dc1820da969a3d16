// Attention for few queries on a GPU. A work-group of WG takes one query through its keys, WG / 4 in a round.
//
//     scores:  four work-items share a key, and leave their parts of its product in local memory
//     sums:    a work-item takes four columns of every `slices`-th value, with a running softmax of its own
//
// Values are loaded before the barrier, so a round waits for memory once. The slices are merged at the end.
<%namespace name="scores" file="scores.mako"/>
<%
columns, round_keys = E // 4, WG // 4
slices = min(WG // columns, round_keys)
each = cdiv(round_keys, slices)
%>
${scores.signature("attend_row", [T * WG, heads], [WG, 1])} {
    const int me = get_local_id(0), row = get_group_id(0), head = get_group_id(1);
    const int slice = me / ${columns}, column = me % ${columns} * 4;
    ${scores.find_head("head")}
    __local float4 shared[${WG}];
    __local float tops[${slices}], totals[${slices}];
    float top = -FLT_MAX, total = 0;
    float4 sums = 0;
    const int end = ${scores.seen("row")};
    for (int first = 0; first < end; first += ${round_keys}) {
        const int count = slice < ${slices} ? min(end - first, ${round_keys}) : 0;
        const int from = k_first + min(first + me / 4, end - 1) * ${keys.pitch};
        float4 held[${each}], products = 0;
        #pragma unroll
        for (int i = 0; i < ${each}; i++) {
            const int at = slice + i * ${slices};
            held[i] = ${v.load(f"v_first + (first + at) * {values.pitch} + column", 4, True, inside="at < count")};
        }
        #pragma unroll
        for (int step = 0; step < ${D}; step += 16) {
            const int d = step + me % 4 * 4;
            if (${D % 16} == 0 || d < ${D})
                products += ${q.load(f"q_first + row * {queries.pitch} + d", 4, True)} * ${k.load("from + d", 4, True)};
        }
        ((__local float *)shared)[me] = (products.x + products.y) + (products.z + products.w);
        barrier(CLK_LOCAL_MEM_FENCE);
        float own[${each}], higher = top;
        #pragma unroll
        for (int i = 0; i < ${each}; i++) {
            const int at = slice + i * ${slices};
            const float4 parts = shared[min(at, ${round_keys - 1})];
            float score = (parts.x + parts.y) + (parts.z + parts.w);
            ${scores.adjust("score", "row", "first + at")}
            own[i] = at < count ? score : -INFINITY;
            higher = fmax(higher, own[i]);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        const float kept = exp(top - higher);
        top = higher, total *= kept, sums *= kept;
        #pragma unroll
        for (int i = 0; i < ${each}; i++) {
            const float power = exp(own[i] - top);
            total += power, sums += power * held[i];
        }
    }
    const bool leads = slice < ${slices} && column == 0;
    if (leads) tops[slice] = top;
    barrier(CLK_LOCAL_MEM_FENCE);
    float highest = -FLT_MAX;
    for (int other = 0; other < ${slices}; other++) highest = fmax(highest, tops[other]);
    const float kept = exp(top - highest);
    shared[me] = sums * kept;
    if (leads) totals[slice] = total * kept;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int e = me; e < ${E}; e += ${WG}) {
        float sum = 0;
        total = 0;
        for (int other = 0; other < ${slices}; other++) sum += ((__local float *)shared)[other * ${E} + e], total += totals[other];
        ${y.store(f"y_first + row * {results.pitch} + e", capture(scores.normalised, "sum", "total", "float"))};
    }
}
