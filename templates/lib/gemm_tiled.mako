## The portable GPU matrix product. See gemm/tiled.cl.mako for the tunables.
##
## With `words` (gemm/words.py), `gemm`, `a` and `b` are in 32-bit words of narrower elements, and the template defines:
##     sums                     the type of four columns' running sums
##     add_terms(sum, a, b)     those sums after one word of A times four words of B
##     widen(sum)               the sums as four values of words.partial_dtype
##     finish(total, n)         what is stored for the columns from n on; it may read `batch` and the buffers `extra`
<%namespace name="output" file="gemm_output.mako"/>

<%def name="product(name, gemm, a, b, y, BM, BN, BK, TM, TN, SPLIT=1, words=None, extra=())">
<%
across, down = BN // TN, BM // TM
threads = across * down
a_width, b_width = min(gemm.run, 4), min(gemm.b_run, 4)
a_lanes, b_lanes = BK // a_width, BN // b_width  # work-items along one row of a slab
a_loads, b_loads = BM * a_lanes // threads, BK * b_lanes // threads
steps = cdiv(cdiv(gemm.k, BK), SPLIT)
ragged = not same(steps * SPLIT * BK, gemm.k)
word, sums, zero = ("uint", "sums", f"{hex(words.padding)}u") if words else ("float", "float4", 0)
if words and SPLIT > 1:
    out = plan.scratch(f"{name}_partial", SPLIT * gemm.batch * gemm.m * gemm.n, words.partial_dtype)
else:
    out = plan.scratch(f"{name}_partial", SPLIT * y.size) if SPLIT > 1 else y
total = "widen(sum[i][j])" + (" + totals[i][j]" if words and words.carry else "")
load = lambda tensor, index, width: words.load(tensor, index, width) if words else tensor.load(index, width, True)
tiles = [cdiv(gemm.n, BN), cdiv(gemm.m, BM)]
%>
<%def name="fetch(first)">
    {
        const int k = ${first} + t % ${a_lanes} * ${a_width};
% if gemm.taps > 1:
        const int tap = (uint)k / ${gemm.channels}, r = (uint)tap / ${gemm.cols.taps}, s = tap - r * ${gemm.cols.taps};
        const int offset = ${gemm.tap_offset("r", "s")} + (k - tap * ${gemm.channels}) * ${gemm.channel_stride};
% else:
        const int r = 0, s = 0, offset = k * ${gemm.channel_stride};
% endif
        #pragma unroll
        for (int i = 0; i < ${a_loads}; i++) {
            a_next[i] = ${zero};
            if (${f"k < {gemm.k} && " if ragged else ""}${gemm.inside("top[i]", "left[i]", "r", "s")})
% if gemm.feed:
                a_next[i] = ${gemm.feed.load(plan, f"min((int)(m0 + t / {a_lanes} + i * {threads // a_lanes}), {gemm.m - 1})", "k", a_width, True)};
% else:
                a_next[i] = ${load(a, "origin[i] + offset", a_width)};
% endif
        }
    }
    #pragma unroll
    for (int i = 0; i < ${b_loads}; i++) {
        const int k = ${first} + (t + i * ${threads}) / ${b_lanes};
        const int n = min((int)(n0 + (t + i * ${threads}) % ${b_lanes} * ${b_width}), ${gemm.n - b_width});
        b_next[i] = 0;
        ${f"if (k < {gemm.k}) " if ragged else ""}b_next[i] = ${load(b, gemm.b_index("k", "n", "batch"), b_width)};
    }
</%def>
<%def name="stash(side)">
    #pragma unroll
    for (int i = 0; i < ${a_loads}; i++) {
        const int k = t % ${a_lanes} * ${a_width}, m = t / ${a_lanes} + i * ${threads // a_lanes};
% for index in range(a_width):
        ((__local ${word} *)a_slab[${side}][k + ${index}])[m] = ${lane("a_next[i]", index, a_width)}${f" ^ {hex(words.flip)}u" if words and words.flip else ""};
% endfor
    }
    #pragma unroll
    for (int i = 0; i < ${b_loads}; i++) ((__local ${vector(word, b_width)} *)b_slab[${side}])[t + i * ${threads}] = b_next[i];
    barrier(CLK_LOCAL_MEM_FENCE);
</%def>
${kernel(name, *(gemm.sources(plan) if gemm.feed else [a]), b, *extra, out, items=[threads * prod(tiles), gemm.batch, SPLIT], local=[threads, 1, 1])} {
    // A is transposed on its way in; the extra vector in each row spreads those writes over the banks.
    __local ${word}4 a_slab[2][${BK}][${BM // 4 + 1}], b_slab[2][${BK}][${BN // 4}];
    const uint t = get_local_id(0), tile = get_group_id(0);
    const int m0 = tile / ${tiles[0]} * ${BM}, n0 = tile % ${tiles[0]} * ${BN};
    const int batch = get_group_id(1), k0 = ${f"get_group_id(2) * {steps * BK}" if SPLIT > 1 else 0};
% if across > 8 and down >= 4:
    // 32 neighbours cover 4 x 8 blocks, so they read few distinct words of either slab.
    const int tx = t % 8 + t / 32 % ${across // 8} * 8, ty = t / 8 % 4 + t / ${across * 4} * 4;
% else:
    const int tx = t % ${across}, ty = t / ${across};
% endif

    // Rows and columns past the end repeat the last one; their results are dropped.
    int origin[${a_loads}], top[${a_loads}], left[${a_loads}];
    #pragma unroll
    for (int i = 0; i < ${a_loads}; i++) {
        const int m = min((int)(m0 + t / ${a_lanes} + i * ${threads // a_lanes}), ${gemm.m - 1});
        origin[i] = ${gemm.a_start("batch")}${gemm.origin("m")};
        top[i] = ${gemm.top("m")};
        left[i] = ${gemm.left("m")};
    }
    ${vector(word, a_width)} a_next[${a_loads}];
    ${vector(word, b_width)} b_next[${b_loads}];
    ${sums} sum[${TM}][${TN // 4}];
    #pragma unroll
    for (int i = 0; i < ${TM * TN // 4}; i++) sum[i / ${TN // 4}][i % ${TN // 4}] = 0;
% if words and words.carry:
    float4 totals[${TM}][${TN // 4}] = {0};
% endif

    ${fetch("k0")}
    ${stash(0)}
    #pragma unroll 1
    for (int step = 0; step < ${steps}; step++) {
        const int side = step & 1;
        // The last step fetches its own slab again, which keeps this loop free of branches.
        const int next = k0 + min(step + 1, ${steps - 1}) * ${BK};
        ${fetch("next")}
        #pragma unroll
        for (int k = 0; k < ${BK}; k++) {
            ${word}4 bs[${TN // 4}];
            #pragma unroll
            for (int j = 0; j < ${TN // 4}; j++) bs[j] = b_slab[side][k][tx + j * ${across}];
            #pragma unroll
            for (int i = 0; i < ${TM // 4}; i++) {
                const ${word}4 as = a_slab[side][k][ty + i * ${down}];
                #pragma unroll
                for (int j = 0; j < ${TN // 4}; j++) {
% for index in range(4):
    % if words:
                    sum[i * 4 + ${index}][j] = add_terms(sum[i * 4 + ${index}][j], as.s${index}, bs[j]);
    % else:
                    sum[i * 4 + ${index}][j] += as.s${index} * bs[j];
    % endif
% endfor
                }
            }
        }
        ${stash("side ^ 1")}
% if words and words.carry:
        if ((step + 1) % ${words.carry // BK}) continue;
        #pragma unroll
        for (int i = 0; i < ${TM * TN // 4}; i++) {
            totals[i / ${TN // 4}][i % ${TN // 4}] += widen(sum[i / ${TN // 4}][i % ${TN // 4}]);
            sum[i / ${TN // 4}][i % ${TN // 4}] = 0;
        }
% endif
    }

% if SPLIT > 1:
    ${out} += get_group_id(2) * ${out.size // SPLIT};
% endif
    #pragma unroll
    for (int i = 0; i < ${TM}; i++) {
        const int m = m0 + (ty + i / 4 * ${down}) * 4 + i % 4;
        if (m >= ${gemm.m}) continue;
        #pragma unroll
        for (int j = 0; j < ${TN // 4}; j++) {
            const int n = n0 + (tx + j * ${across}) * 4;
% if not words:
            const float4 value = sum[i][j];
            ${output.put(gemm, out, "value", 4, "m", "n")}
% elif SPLIT > 1:
            if (n < ${gemm.n}) ${out.store(f"(batch * {gemm.m} + m) * {gemm.n} + n", total, 4, True)};
% else:
            if (n >= ${gemm.n}) continue;
            const ${y.ctype}4 value = finish(${total}, n);
            ${output.put(words.source, y, "value", 4, "m", "n")}
% endif
        }
    }
}
% if SPLIT > 1 and words:

${kernel(f"{name}_add_splits", out, *extra, y, items=[out.size // SPLIT // 4], local=[min(128, device.max_work_group)])} {
    const int i = get_global_id(0) * 4;
    if (i >= ${out.size // SPLIT}) return;
    const int n = i % ${gemm.n}, m = i / ${gemm.n} % ${gemm.m}, batch = i / ${gemm.m * gemm.n};
    ${out.ctype}4 total = 0;
    for (int split = 0; split < ${SPLIT}; split++) total += ${out.load(f"split * {out.size // SPLIT} + i", 4, True)};
    const ${y.ctype}4 value = finish(total, n);
    ${output.put(words.source, y, "value", 4, "m", "n")}
}
% elif SPLIT > 1:

${output.add_splits(f"{name}_add_splits", out, y, SPLIT)}
% endif
</%def>
