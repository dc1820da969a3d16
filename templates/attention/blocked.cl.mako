// Attention for CPUs. A work-item takes NV vectors of queries through all their keys, a block at a time.
// A lane is a query, so the softmax never looks across lanes, and keys and values are read as scalars:
//
//     scores[key][query]  = sum over d   of  block[key][d] * asked[d][query]
//     sums[e][query]     += sum over key of  block[key][e] * scores[key][query]
//
// MR x NV: the register tile of both products. TILES: tiles of MR keys in a block.
<%namespace name="scores" file="scores.mako"/>
<%
width = 16 if device.vector_width >= 16 else 8 if device.vector_width >= 8 else 4
vec, rows, pitch = vector("float", width), NV * width, round_up(max(D, round_up(E, MR)), 16)
lanes = f"(int{width})({', '.join(map(str, range(width)))})"
%>
// to[i] = to[i] * kept + the sum over n of a[i * a_row + n * a_step] * b[n], for MR rows i of NV vectors.
static inline __attribute__((always_inline)) void multiply(${vec} *to, const ${vec} *kept, const float *a, int a_row, int a_step, const ${vec} *b, int count) {
% for i in range(MR):
    ${vec} ${", ".join(f"s{i}_{j} = 0" for j in range(NV))};
% endfor
    #pragma unroll 4
    for (size_t n = 0; n < count; n++) {
        const ${vec} ${", ".join(f"b{j} = b[n * {NV} + {j}]" for j in range(NV))};
% for i in range(MR):
        ${" ".join(f"s{i}_{j} += a[{i} * a_row + n * a_step] * b{j};" for j in range(NV))}
% endfor
    }
% for i in range(MR):
    ${" ".join(f"to[{i * NV + j}] = kept ? to[{i * NV + j}] * kept[{j}] + s{i}_{j} : s{i}_{j};" for j in range(NV))}
% endfor
}
<%def name="copy_block(tensor, view, vectors)">
<% run = vectors.widest(width, view.shape[-1]) if same(view.step, 1) else 1 %>
for (int key = 0; key < count; key++) {
    const int from = ${tensor}_first + (first_key + key) * ${view.pitch};
    for (int c = 0; c < ${view.shape[-1]}; c += ${run}) {
        const int at = min(c, ${view.shape[-1] - run});
% if run > 1:
        vstore${run}(${tensor.load("from + at", run)}, 0, block + key * ${pitch} + at);
% else:
        block[key * ${pitch} + at] = ${tensor.load(f"from + at * {view.step}")};
% endif
    }
}
</%def>
<%def name="by_lane(tensor, view, ctype)">\
(${ctype}${width})(${", ".join(capture(scores.element, tensor, view, f"row + {i}", "first_key + key") for i in range(width if view.pitch else 1))})\
</%def>
${scores.signature("attend", [cdiv(T, rows), heads], [1, 1])} {
    const int first_row = (${cdiv(T, rows) - 1} - get_global_id(0)) * ${rows}, head = get_global_id(1);
    ${scores.find_head("head")}
    ${vec} asked[${D * NV}], sums[${round_up(E, MR) * NV}], powers[${TILES * MR * NV}], top[${NV}], total[${NV}], kept[${NV}];
    float block[${TILES * MR * pitch}] __attribute__((aligned(64)));
    for (int i = 0; i < ${TILES * MR * pitch // width}; i++) ((${vec} *)block)[i] = 0;
% if is_open(T):
    // The tile may be far taller than a call's queries. Its idle lanes hold zeros, and skip the softmax.
    const int live_rows = min(${T} - first_row, ${rows}), live_vectors = (live_rows + ${width - 1}) / ${width};
    for (int i = 0; i < ${D * NV}; i++) asked[i] = 0;
    for (int j = 0; j < ${NV}; j++) kept[j] = 0;
% endif
<% live_rows, live_vectors = ("live_rows", "live_vectors") if is_open(T) else (rows, NV) %>\
    for (int i = 0; i < ${live_rows}; i++) {
        const int from = q_first + min(first_row + i, ${T - 1}) * ${queries.pitch};
        for (int d = 0; d < ${D}; d++) ((float *)asked)[d * ${rows} + i] = ${q.load(f"from + d * {queries.step}")};
    }
    for (int i = 0; i < ${round_up(E, MR) * NV}; i++) sums[i] = 0;
    for (int j = 0; j < ${NV}; j++) top[j] = -FLT_MAX, total[j] = 0;
    const int end = ${scores.seen(f"first_row + {rows - 1}")};
    for (int first_key = 0; first_key < end; first_key += ${TILES * MR}) {
        const int count = min(end - first_key, ${TILES * MR});
        ${copy_block(k, keys, plan.module("lib/vectors.py"))}
        for (int key = 0; key < count; key += ${MR}) multiply(powers + key * ${NV}, 0, block + key * ${pitch}, ${pitch}, 1, asked, ${D});
        for (int j = 0; j < ${live_vectors}; j++) {
            const int row = first_row + j * ${width};
            ${vec} higher = top[j], added = 0;
            for (int key = 0; key < count; key++) {
                ${vec} score = powers[key * ${NV} + j] * ${literal(factor)};
% if bias:
                score += ${by_lane(bias, biases, "float")};
% endif
% if mask:
                score = ${by_lane(mask, masks, "int")} != 0 ? score : (${vec})(${literal(float(fill))});
% endif
% if causal:
                score = row + ${lanes} >= first_key + key - ${least(causal_offset, S)} ? score : (${vec})(-INFINITY);
% endif
                powers[key * ${NV} + j] = score;
                higher = score > higher ? score : higher;
            }
            for (int key = 0; key < count; key++) added += powers[key * ${NV} + j] = ${plan.exp(width)}(powers[key * ${NV} + j] - higher);
            kept[j] = exp(top[j] - higher);
            total[j] = total[j] * kept[j] + added;
            top[j] = higher;
        }
        ${copy_block(v, values, plan.module("lib/vectors.py"))}
        for (int e = 0; e < ${E}; e += ${MR}) multiply(sums + e * ${NV}, kept, block + e, 1, ${pitch}, powers, count);
    }
    for (int e = 0; e < ${E}; e++) {
        for (int j = 0; j < ${live_vectors}; j++) sums[e * ${NV} + j] = ${scores.normalised(f"sums[e * {NV} + j]", "total[j]", vec)};
    }
    for (int i = 0; i < ${rows} && first_row + i < ${T}; i++) {
        for (int e = 0; e < ${E}; e++) ${y.store(f"y_first + (first_row + i) * {results.pitch} + e", f"((float *)sums)[e * {rows} + i]")};
    }
}
