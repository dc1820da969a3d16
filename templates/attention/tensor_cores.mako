## Attention on NVIDIA's tensor cores. The calling template defines the two products, as start_ and finish_ functions.
##
## A work-group takes 64 queries for each of its warpgroups through all their keys, a block at a time. A step overlaps
## the work on three blocks:
##
##     copies       keys of block n + 1, values of block n
##     products     scores = queries x keys of block n;   sums += powers x values of block n - 1
##     arithmetic   powers = exp(scores - top), while the second product runs
##
## A warp has 16 rows. Element 4 * j + i of a thread's scores or sums is at
##     row lane / 4 + i / 2 * 8,    column 8 * j + lane % 4 * 2 + i % 2
## which is also how a product wants its left operand, so the powers never leave the registers.
<%namespace name="ptx" file="lib/gemm_ptx.mako"/>
<%namespace name="scores" file="scores.mako"/>

## Defines `name`, which starts copying `rows` rows of a head's matrix into swizzled panels. What it lacks is zero.
<%def name="define_copy(name, tile, tensor, view, rows)">
<%
height, columns = view.shape[-2:]
lanes = next(count for count in (8, 16, 32) if 8 * count >= columns)
apart = tile.threads // lanes
%>
static inline __attribute__((always_inline)) void ${name}(uint to, __global const ${tensor.storage} *matrix, int first_row${plan.size_parameters}) {
    const uint chunk = get_local_id(0) % ${lanes}, own = get_local_id(0) / ${lanes};
    if (chunk >= ${round_up(columns, 16) // 8}) return;
    matrix += (first_row + own) * ${view.pitch} + chunk * 8;
    to += chunk / 8 * ${rows * 128} + own * 128;
    #pragma unroll
    for (int i = 0; i < ${rows}; i += ${apart}) {
        if (i + ${apart} <= ${rows} || own + i < ${rows})
            copy_or_zero(to + i * 128 + (chunk ^ own + i % 8) % 8 * 16, matrix + i * ${view.pitch},
                ${f"first_row + own + i < {height}" if not is_multiple(height, rows) else "true"} && chunk < ${columns // 8});
    }
}
</%def>

<%def name="define_softmax(tile)">
// Combines the four threads that share a row.
% for name, combined in (("row_max", "fmax(value, other)"), ("row_sum", "value + other")):
static inline float ${name}(float value) {
    #pragma unroll
    for (int reach = 1; reach < 4; reach *= 2) {
        float other;
        asm volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, 0xffffffff;" : "=f"(other) : "f"(value), "r"(reach));
        value = ${combined};
    }
    return value;
}

% endfor
// Scores that have no bias or mask are left unscaled until here.
static inline float power_of(float difference) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(difference * ${literal((1.0 if bias or mask else factor) * 1.4426950408889634)}));
    return power;
}

// Turns a block's scores into powers. `kept` is what each row's earlier sums must be scaled by.
static inline __attribute__((always_inline)) void exponentiate(float *score, float *top, float *total, float *kept) {
    #pragma unroll
    for (int r = 0; r < 2; r++) {
        float higher = top[r], added = 0;
        #pragma unroll
        for (int j = 2 * r; j < ${tile.keys // 2}; j += 4) higher = fmax(higher, fmax(score[j], score[j + 1]));
        higher = row_max(higher);
        #pragma unroll
        for (int j = 2 * r; j < ${tile.keys // 2}; j += 4) {
            score[j] = power_of(score[j] - higher);
            score[j + 1] = power_of(score[j + 1] - higher);
            added += score[j] + score[j + 1];
        }
        kept[r] = power_of(top[r] - higher);
        total[r] = total[r] * kept[r] + added;
        top[r] = higher;
    }
}

static inline __attribute__((always_inline)) void narrow(uint *powers, const float *score) {
    #pragma unroll
    for (int i = 0; i < ${tile.keys // 4}; i++)
        asm("cvt.rn.${"f16" if dtype == "float16" else "bf16"}x2.f32 %0, %1, %2;" : "=r"(powers[i]) : "f"(score[2 * i + 1]), "f"(score[2 * i]));
}
</%def>

## Applies the bias and mask to the block of scores from `first_key` on, and hides the keys that a row cannot see.
<%def name="adjust(tile, score, first_key, row, lane)">
% if bias or mask:
#pragma unroll
for (int i = 0; i < ${tile.keys // 2}; i += 2) {
    const int own = ${row} + i / 2 % 2 * 8, key = ${first_key} + i / 4 * 8 + ${lane} % 4 * 2;
% if bias and not mask and biases.run >= 2:
    const float2 added = ${bias.load(f"bias_first + min(own, {T - 1}) * {biases.pitch} + " + (f"min(key, {S - 2})" if not is_multiple(S, tile.keys) else "key"), 2, True)};
    ${score}[i] = ${score}[i] * ${literal(factor)} + added.x;
    ${score}[i + 1] = ${score}[i + 1] * ${literal(factor)} + added.y;
% else:
    ${scores.adjust(f"{score}[i]", "own", "key")}
    ${scores.adjust(f"{score}[i + 1]", "own", "key + 1")}
% endif
}
% endif
% if causal or not is_multiple(S, tile.keys):
if (${first_key} + ${tile.keys} > ${scores.seen(f"{row} / 16 * 16")}) {
    #pragma unroll
    for (int i = 0; i < ${tile.keys // 2}; i++) {
        if (i / 4 * 8 + i % 2 >= ${scores.seen(f"{row} + i / 2 % 2 * 8")} - (${first_key} + ${lane} % 4 * 2)) ${score}[i] = -INFINITY;
    }
}
% endif
</%def>

<%def name="attention(tile, hopper)">
<%
blocks, sizes = cdiv(T, tile.rows), plan.size_arguments
# Causal blocks start longest first, across all heads if their keys and values fit the cache together.
heads_first = causal and example(heads * S * (D + E)) < 2**24
%>
${define_copy("copy_queries", tile, q, queries, tile.rows)}
${define_copy("copy_keys", tile, k, keys, tile.keys)}
${define_copy("copy_values", tile, v, values, tile.keys)}
${define_softmax(tile)}

${scores.signature("attend", [blocks * heads * tile.threads], [tile.threads])} {
    ${ptx.declare_shared(tile.shared_bytes)}
    const uint key_slots = shared + ${tile.query_bytes}, value_slots = key_slots + ${2 * tile.key_bytes};
    const uint group = get_group_id(0), t = get_local_id(0), own_queries = shared + t / 128 * 64 * 128;
    const int head = group ${f"% {heads}" if heads_first else f"/ {blocks}"};
    const int first_row = (${blocks - 1} - group ${f"/ {heads}" if heads_first else f"% {blocks}"}) * ${tile.rows};
    const int lane = t % 32, row = first_row + t / 32 * 16 + lane / 4;
    const int steps = (${scores.seen(f"first_row + {tile.rows - 1}")} + ${tile.keys - 1}) / ${tile.keys};
    ${scores.find_head("head")}
    copy_queries(shared, q + q_first, first_row${sizes});
    copy_keys(key_slots, k + k_first, 0${sizes});
    commit_copies();
    if (steps > 1) copy_keys(key_slots + ${tile.key_bytes}, k + k_first, ${tile.keys}${sizes});
    copy_values(value_slots, v + v_first, 0${sizes});
    commit_copies();

    float score[${tile.keys // 2}] = {0}, sums[${tile.width // 2}] = {0}, top[2] = {-FLT_MAX, -FLT_MAX}, total[2] = {0, 0}, kept[2];
    uint powers[${tile.keys // 4}];
    ${ptx.await_copies(1, hopper)}
    start_scores(score, own_queries, key_slots);
    finish_scores(score);
    ${adjust(tile, "score", "0", "row", "lane")}
    exponentiate(score, top, total, kept);
    narrow(powers, score);
    #pragma unroll 1
    for (int step = 1; step < steps; step++) {
        const uint now = step % 2, other = 1 - now;
        ${ptx.await_copies(0, hopper)}
        start_scores(score, own_queries, key_slots + now * ${tile.key_bytes});
        start_sums(sums, powers, value_slots + other * ${tile.value_bytes});
        if (step + 1 < steps) copy_keys(key_slots + other * ${tile.key_bytes}, k + k_first, (step + 1) * ${tile.keys}${sizes});
        copy_values(value_slots + now * ${tile.value_bytes}, v + v_first, step * ${tile.keys}${sizes});
        commit_copies();
        finish_scores_before_sums(score);
        ${adjust(tile, "score", f"step * {tile.keys}", "row", "lane")}
        exponentiate(score, top, total, kept);
        finish_sums(sums, powers, score);
        #pragma unroll
        for (int i = 0; i < ${tile.width // 2}; i++) sums[i] *= kept[i / 2 % 2];
        narrow(powers, score);
    }
    ${ptx.await_copies(0, hopper)}
    start_sums(sums, powers, value_slots + (steps - 1) % 2 * ${tile.value_bytes});
    finish_sums(sums, powers, score);

    #pragma unroll
    for (int r = 0; r < 2; r++) {
        const float whole = row_sum(total[r]);
        const int to = y_first + (row + 8 * r) * ${results.pitch} + lane % 4 * 2;
        if (row + 8 * r >= ${T}) continue;
        #pragma unroll
        for (int j = 0; j < ${E // 8}; j++) {
            const float2 pair = (float2)(sums[4 * j + 2 * r], sums[4 * j + 2 * r + 1]);
            ${y.store("to + 8 * j", capture(scores.normalised, "pair", "whole", "float2"), 2, True)};
        }
    }
}
</%def>
