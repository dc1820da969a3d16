// A product of float16 rows on NVIDIA's tensor cores. Codes are exact in half, and scales apply to float32 sums.
// A warp takes one panel of 32 columns, TILES x 8 rows of x, and every SPLIT-th chunk.
//
//   lane = g * 4 + t     as A: quads t of columns 4g to 4g + 3, two columns to an instruction
//                        as B: the same eight places of row g of x
//                        as D: those four columns, in rows 2t and 2t + 1
//
// One row of x is copied to local memory. More rows go through a launch that puts them in the lanes' order.
// PANELS: panels in a work-group, whose warps find each other's x in cache. DEPTH: chunks loaded ahead.
<%namespace name="ends" file="/blocks/rows.mako"/>
<%namespace name="frame" file="/blocks/gpu.mako"/>
<%namespace name="panels" file="/blocks/packed.mako"/>
<%namespace name="ptx" file="/lib/gemm_ptx.mako"/>
<%namespace name="teams" file="/lib/teams.mako"/>
<%!
import numpy as np
%>
<%
is_local = is_one_row and K <= 2**14
packed, tiles, team = panels.buffer(), 1 if is_one_row else TILES, 32 * SPLIT
rows, group = 1 if is_local else 8 * tiles, team * PANELS
bias = int(np.float16(1024 + block.zero).view(np.uint16)) * 0x10001
# Each tile of 8 rows, chunk by chunk, in the lanes' order.
arranged = None if is_local else plan.scratch("arranged", round_up(M, rows) * K // 2, "uint32")
if is_one_row:
    plan.rewrite(".reqntid", f".minnctapersm {1024 // group}\n.reqntid")  # limits registers, so that 32 warps fit
%>
${frame.define(packed)}
${teams.preamble()}
${ptx.define_mma("f16")}

// Codes 2 * pair and the next, as halves less the zero. Under the byte 0x64, a code counts from 1,024.
static inline uint code_pair(uint quad, int pair) {
    uint halves;
    asm("prmt.b32 %0, %1, 0x64646464, %2;" : "=r"(halves) : "r"(quad), "r"(pair ? 0x4342 : 0x4140));
    asm("sub.f16x2 %0, %0, %1;" : "+r"(halves) : "r"(${hex(bias)}u));
    return halves;
}

static inline uint2 as_halves(float4 v) {
    uint low, high;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(low) : "f"(v.s1), "f"(v.s0));
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(high) : "f"(v.s3), "f"(v.s2));
    return (uint2)(low, high);
}

## The work-group's `size` work-items read row `m` of x. The caller's body gets its eight values i as `piece`.
<%def name="each_piece(m, size)">\
<% steps = cdiv(K // 8, size) %>\
% if gain:
    float squares = 0;
    #pragma unroll ${min(steps, 4)}
    for (int step = 0; step < ${steps}; step++) {
        const int i = step * ${size} + get_local_id(0), k = min(i * 8, ${K - 8});
        asm volatile("prefetch.global.L2 [%0];" :: "l"(${gain} + k));
        const float8 v = ${x.load(f"{m} * {K} + k", 8, True)};
        squares += i < ${K // 8} ? dot(v.lo, v.lo) + dot(v.hi, v.hi) : 0;
    }
    ${teams.combine("squares", "float", "({} + {})".format, size, size)}
    const float factor = ${ends.factor("squares")};
% endif
    #pragma unroll ${min(steps, 4)}
    for (int step = 0; step < ${steps}; step++) {
        const int i = step * ${size} + get_local_id(0), k = min(i * 8, ${K - 8});
% if gain:
        const float8 v = ${x.load(f"{m} * {K} + k", 8, True)} * factor * ${gain.load("k", 8, True)};
        const uint4 piece = (uint4)(as_halves(v.lo), as_halves(v.hi));
% else:
        const uint4 piece = *(__global const uint4 *)(${x} + ${m} * ${K} + k);
% endif
        if (i < ${K // 8}) {
            ${caller.body()}
        }
    }
</%def>

% if arranged:
${kernel("arrange", x, *([gain] if gain else []), arranged, items=[128, round_up(M, rows)], local=[128, 1])} {
    const int row = get_group_id(1), m = min(row, ${M} - 1);
<%self:each_piece m="m" size="${128}">
            __global uint2 *to = (__global uint2 *)${arranged} + ((row / 8 * ${packing.chunks} + i / 4) * 32 + row % 8 * 4 + i % 2 * 2) * 2 + i % 4 / 2;
            to[0] = piece.lo;
            to[2] = piece.hi;
</%self:each_piece>
}
% endif

<% operands = filter(None, [*([arranged] if arranged else [x, gain]), cosines, sines]) %>
${kernel("product", *(operand.read_only for operand in operands), packed.read_only, y, items=[team * packing.panels, cdiv(M, rows)], local=[group, 1])} {
    const uint me = get_local_id(0) % ${team}, t = me % 4, column = me % 32 / 4 * 4, split = me / 32;
    const int panel = get_global_id(0) / ${team}, m0 = get_group_id(1) * ${rows};
    ${frame.start(packed, SPLIT, DEPTH)}
% if is_local:
    __local uint4 staged[${K // 8}];
<%self:each_piece m="0" size="${group}">
            staged[i] = piece;
</%self:each_piece>
    barrier(CLK_LOCAL_MEM_FENCE);
% endif
    const uint ones[4] = {0x3c003c00, 0x3c003c00, 0x3c003c00, 0x3c003c00};
    float4 sums[${tiles}][2];
    #pragma unroll
    for (int tile = 0; tile < ${tiles}; tile++) sums[tile][0] = sums[tile][1] = 0;
<%frame:each_chunk splits="${SPLIT}" depth="${DEPTH}">
            uint a[2][2][4];
            #pragma unroll
            for (int h = 0; h < 2; h++) {
                const uint4 quads = chunk_quads(own, h, t);
% for j in range(4):
                a[h][${j // 2}][${j % 2}] = code_pair(quads.s${j}, 0);
                a[h][${j // 2}][${2 + j % 2}] = code_pair(quads.s${j}, 1);
% endfor
            }
            #pragma unroll
            for (int tile = 0; tile < ${tiles}; tile++) {
% if is_local:
                const uint4 piece = (uint4)(((__local uint2 *)staged)[chunk * 8 + t], ((__local uint2 *)staged)[chunk * 8 + 4 + t]);
% else:
                const uint4 piece = ((__global const uint4 *)${arranged})[((m0 / 8 + tile) * ${packing.chunks} + chunk) * 32 + me % 32];
% endif
                const uint b[2][2] = {{piece.s0, piece.s1}, {piece.s2, piece.s3}};
% for halves in [[0], [1]] if packing.halves == 2 else [[0, 1]]:
                {
                    float d[3][4] = {{0}};
    % for h in halves:
                    multiply_add(d[0], a[${h}][0], b[${h}]);
                    multiply_add(d[1], a[${h}][1], b[${h}]);
        % if block.has_offset:
                    multiply_add(d[2], ones, b[${h}]);
        % endif
    % endfor
    % for row in range(min(rows, 2)):
                    sums[tile][${row}] += (float4)(d[0][${row}], d[0][${2 + row}], d[1][${row}], d[1][${2 + row}]) * chunk_scale(own, ${h});
        % if block.has_offset:
                    sums[tile][${row}] += d[2][${row}] * chunk_offset(own, ${h});
        % endif
    % endfor
                }
% endfor
            }
</%frame:each_chunk>

    __local float all_parts[${PANELS}][${rows}][${SPLIT}][36] __attribute__((aligned(16)));
    __local float (*parts)[${SPLIT}][36] = all_parts[get_local_id(0) / ${team}];
% if is_local:
    if (t == 0) *(__local float4 *)&parts[0][split][column] = sums[0][0];
% else:
    #pragma unroll
    for (int i = 0; i < ${2 * tiles}; i++) *(__local float4 *)&parts[i / 2 * 8 + 2 * t + i % 2][split][column] = sums[i / 2][i % 2];
% endif
    barrier(CLK_LOCAL_MEM_FENCE);
    ${ends.finish(rows, SPLIT, team)}
}
