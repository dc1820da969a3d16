// Implicit GEMM on mma.sync tensor cores, for products so small or shallow that starting up is most of their time.
// Each warp loads its operands straight into registers, so there are no stages to fill and no signals to set up.
//
//                    a step: 64 bytes of k
//     lanes 0 to 3   | 16 | 16 | 16 | 16 |   row 0 of A, or column 0 of B        The order of k within a step is
//     lanes 4 to 7   | 16 | 16 | 16 | 16 |   row 1, and so on for 8 of them      free, so long as A and B agree.
//
// WM x WN: a warp's tile. SPLIT: how many of the group's WARPS share a tile's steps; the others take the rows below.
// DEPTH: steps whose loads are on their way at once.
<%! VIEWS = True %>\
<%namespace name="ptx" file="lib/gemm_ptx.mako"/>
<%namespace name="output" file="lib/gemm_output.mako"/>
<%
(gemm, a), b = context["gemm"].reading(plan), plan.tensors[context["gemm"].b]
tile = plan.module("gemm/warps.py").WarpTile(gemm, dtype, problem.tf32, WM, WN, WARPS, SPLIT, DEPTH)
chunk, piece, width, steps = tile.per_chunk, tile.piece, tile.out_width, tile.steps
panels = plan.packed("panels", gemm.batch * tile.across * SPLIT * steps * WN * 4 * chunk, b.dtype)
rows, columns, vectors = WM // 8, WN // 8, WN // (4 * width)
floats, as_stored = vector("float", width), piece == chunk and gemm.addressable and not gemm.feed
%>
${ptx.define_mma(tile.operand)}
${ptx.define_to_tf32() if tile.operand == "tf32" else ""}
#define OWN_BATCH ${"(int)get_group_id(1)" if gemm.batch > 1 else 0}

## The lane's chunk of each row and column, for one of the warp's steps.
<%def name="load_step(slot, step)">
{
    const uint first_k = ((${step}) * ${SPLIT} + part) * ${4 * chunk} + lane % 4 * ${chunk};
    #pragma unroll
    for (int i = 0; i < ${rows}; i++) {
% for index in range(chunk // piece):
        ${"uint4" if as_stored else vector("float", piece)} piece${index};
        {
            const uint k = first_k + ${index * piece}, tap = ${f"k / {gemm.channels}" if gemm.taps > 1 else 0};
            const int r = tap / ${gemm.cols.taps}, s = tap % ${gemm.cols.taps};
            const int at = origin[i] + ${gemm.tap_offset("r", "s")} + (int)(k - tap * ${gemm.channels}) * ${gemm.channel_stride};
            const bool valid = ${f"k < {gemm.k} && " * tile.ragged}${gemm.inside("top[i]", "left[i]", "r", "s")};
    % if gemm.feed:
            piece${index} = ${gemm.feed.load(plan, f"min(m0 + i * 8, {gemm.m - 1})", f"min(k, {gemm.k - piece}u)" if tile.ragged else "k", piece, True)};
            if (!valid) piece${index} = 0;
    % elif as_stored:
            piece${index} = valid ? *(__global const uint4 *)(${a} + at) : (uint4)(0);
    % else:
            piece${index} = ${a.load("at", piece, True, inside="valid")};
    % endif
        }
% endfor
<% joined = f"(float{chunk})({', '.join(f'piece{index}' for index in range(chunk // piece))})" %>\
        a_words[${slot}][i] = ${"piece0" if as_stored else f"as_uint4({joined})" if chunk == 4 else f"{panels.to_pairs(chunk)}({joined})"};
    }
    #pragma unroll
    for (int j = 0; j < ${columns}; j++) b_words[${slot}][j] = panel[((${step}) * ${SPLIT * columns} + j) * 32];
}
</%def>
// Adds a step's product to 16 x 8 sums. `upper` and `lower` are of rows 8 apart.
static inline __attribute__((always_inline)) void multiply_step(float *sum, uint4 upper, uint4 lower, uint4 column) {
    uint a[8] = {upper.x, lower.x, upper.y, lower.y, upper.z, lower.z, upper.w, lower.w}, b[4] = {column.x, column.y, column.z, column.w};
% if tile.split_tf32:
    // fp32 takes three tf32 products, the small ones first. Tensor cores truncate, so their sum is added outside them.
    uint a_low[8], b_low[4];
    % for name, count in (("a", 8), ("b", 4)):
    #pragma unroll
    for (int e = 0; e < ${count}; e++) {
        const float value = as_float(${name}[e]);
        ${name}[e] = to_tf32(value);
        ${name}_low[e] = as_uint(value - as_float(${name}[e]));
    }
    % endfor
    float own[4] = {0};
    % for left, right in (("a_low", "b"), ("a", "b_low"), ("a", "b")):
    multiply_add(own, ${left}, ${right});
    multiply_add(own, ${left} + 4, ${right} + 2);
    % endfor
    #pragma unroll
    for (int e = 0; e < 4; e++) sum[e] += own[e];
% else:
    multiply_add(sum, a, b);
    multiply_add(sum, a + 4, b + 2);
% endif
}

// Lays B out as the lanes load it: tile, step, block of 8 columns, lane. A work-item moves one chunk.
${kernel("pack_panels", b, panels, items=[panels.size // chunk], local=[128], once=True)} {
    const uint i = get_global_id(0), lane = i % 32, block = i / 32 % ${columns}, step = i / ${32 * columns} % ${SPLIT * steps};
    if (i >= ${panels.size // chunk}) return;
    const uint panel = i / ${32 * columns * SPLIT * steps}, batch = panel / ${tile.across};
    // A lane's results come in pairs 8 columns apart. This order makes ${width} of them adjacent in the output.
    const uint within = block / ${width // 2} * ${4 * width} + lane / 8 * ${width} + block % ${width // 2} * 2 + lane / 4 % 2;
    const uint n = panel % ${tile.across} * ${WN} + within, k = (step * 4 + lane % 4) * ${chunk};
    float${chunk} value;
% for e in range(chunk):
    value.s${e} = ${b.load(gemm.b_index(f"k + {e}", "n", "batch"), inside=f"n < {gemm.n} && k + {e} < {gemm.k}")};
    % if problem.tf32:
    value.s${e} = as_float(to_tf32(value.s${e}));
    % endif
% endfor
    ${panels.store(f"i * {chunk}", "value", chunk, True)};
}

${kernel("gemm", *gemm.sources(plan), panels, y, items=[32 * WARPS * tile.groups, gemm.batch], local=[32 * WARPS, 1])} {
    const uint lane = get_local_id(0) % 32, warp = get_local_id(0) / 32, part = warp % ${SPLIT}, group = get_group_id(0);
    const uint tile_row = group ${f"% {tile.down}" if gemm.n > gemm.m else f"/ {tile.across}"};
    const uint tile_column = group ${f"/ {tile.down}" if gemm.n > gemm.m else f"% {tile.across}"};
    const int m0 = (tile_row * ${WARPS // SPLIT} + warp / ${SPLIT}) * ${WM} + lane / 4, n0 = tile_column * ${WN} + lane % 4 * ${width};
    __global const uint4 *panel = (__global const uint4 *)${panels} + ((OWN_BATCH * ${tile.across} + tile_column) * ${SPLIT * steps} + part) * ${32 * columns} + lane;
    // Rows past the end repeat the last one; their results are dropped.
    int origin[${rows}], top[${rows}], left[${rows}];
    #pragma unroll
    for (int i = 0; i < ${rows}; i++) {
        const int m = min(m0 + i * 8, ${gemm.m - 1});
        origin[i] = ${gemm.a_start("OWN_BATCH")}${gemm.origin("m")};
        top[i] = ${gemm.top("m")};
        left[i] = ${gemm.left("m")};
    }
    uint4 a_words[${tile.depth}][${rows}], b_words[${tile.depth}][${columns}];
    float sum[${rows // 2}][${columns}][4] = {0};
    #pragma unroll
    for (int slot = 0; slot < ${tile.depth}; slot++) ${load_step("slot", "slot")}
    #pragma unroll ${"" if steps <= 2 * tile.depth else 1}
    for (int first = 0; first < ${steps}; first += ${tile.depth}) {
        #pragma unroll
        for (int slot = 0; slot < ${tile.depth}; slot++) {
            if (${steps % tile.depth} && first + slot >= ${steps}) break;
            #pragma unroll
            for (int i = 0; i < ${rows // 2}; i++) {
% if problem.tf32:
    % for half in range(2):
        % for word in "xyzw":
                a_words[slot][2 * i + ${half}].${word} = to_tf32(as_float(a_words[slot][2 * i + ${half}].${word}));
        % endfor
    % endfor
% endif
                #pragma unroll
                for (int j = 0; j < ${columns}; j++) multiply_step(sum[i][j], a_words[slot][2 * i], a_words[slot][2 * i + 1], b_words[slot][j]);
            }
            if (first + slot + ${tile.depth} < ${steps}) ${load_step("slot", f"first + slot + {tile.depth}")}
        }
    }

<% own = ", ".join(f"sum[v / {2 * vectors}][v % {vectors} * {width // 2} + {e // 2}][v / {vectors} % 2 * 2 + {e % 2}]" for e in range(width)) %>\
% if SPLIT > 1:
    // Each of a tile's warps adds up some of its vectors, in a fixed order.
    __local ${floats} parts[${WARPS}][${rows * vectors}][32];
    #pragma unroll
    for (int v = 0; v < ${rows * vectors}; v++) parts[warp][v][lane] = (${floats})(${own});
    barrier(CLK_LOCAL_MEM_FENCE);
% endif
    #pragma unroll
    for (int turn = 0; turn < ${cdiv(rows * vectors, SPLIT)}; turn++) {
        const int v = turn * ${SPLIT} + part, m = m0 + v / ${vectors} * 8, n = n0 + v % ${vectors} * ${4 * width};
        if (${f"v >= {rows * vectors} || " * (rows * vectors % SPLIT > 0)}${f"m >= {gemm.m}" if gemm.m % tile.group_rows else "false"}) continue;
% if SPLIT > 1:
        ${floats} value = parts[warp - part][v][lane];
        #pragma unroll
        for (int other = 1; other < ${SPLIT}; other++) value += parts[warp - part + other][v][lane];
% else:
        const ${floats} value = (${floats})(${own});
% endif
        ${output.put(gemm, y, "value", width, "m", "n", "OWN_BATCH", inside=gemm.n % WN == 0)}
    }
}
