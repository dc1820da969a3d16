// A product of float16 rows on NVIDIA's tensor cores. Codes are exact in half, and scales apply to float32 sums.
// A warp takes one panel of 32 columns, TILES x 8 rows of x, and every SPLIT-th chunk.
//
//   lane = g * 4 + t     as A: quads t of columns 4g to 4g + 3, two columns to an instruction
//                        as B: the same eight places of row g of x
//                        as D: those four columns, in rows 2t and 2t + 1
//
// PANELS: panels in a work-group, whose warps find each other's x in cache. UNROLL: chunks whose loads start together.
// FETCH: kilobytes of its panel that a work-group asks the L2 cache for before anything else.
<%namespace name="ends" file="/blocks/rows.mako"/>
<%namespace name="panels" file="/blocks/packed.mako"/>
<%namespace name="ptx" file="/lib/gemm_ptx.mako"/>
<%namespace name="teams" file="/lib/teams.mako"/>
<%!
import numpy as np
%>
<%
packed, tiles, team = panels.buffer(), 1 if is_one_row else TILES, 32 * SPLIT
rows, group = 1 if is_one_row else 8 * TILES, team * PANELS
bias = int(np.float16(1024 + block.zero).view(np.uint16)) * 0x10001
# Each tile of 8 rows, chunk by chunk, in the lanes' order.
arranged = None if is_one_row else plan.scratch("arranged", round_up(M, rows) * K // 2, "uint32")
%>
${panels.define(packed, 4, 4)}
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

## The work-group's `size` work-items write row `m` of x to `place`, where piece i is quads i % 4 of chunk i / 4.
<%def name="arrange(m, size, place)">\
% if gain:
    float squares = 0;
    for (int k = get_local_id(0) * 8; k < ${K}; k += ${8 * size}) {
        const float8 v = ${x.load(f"{m} * {K} + k", 8, True)};
        squares += dot(v.lo, v.lo) + dot(v.hi, v.hi);
    }
    ${teams.combine("squares", "float", "({} + {})".format, size, size)}
    const float factor = ${ends.factor("squares")};
% endif
    for (int i = get_local_id(0); i < ${K // 8}; i += ${size}) {
        const int k = i / 4 * 32 + i % 4 * 4;
<% quads = [x.load(f"{m} * {K} + {k}", 4, True) + (f" * factor * {gain.load(k, 4, True)}" if gain else "") for k in ("k", "k + 16")] %>\
        ${place} = (uint4)(as_halves(${quads[0]}), as_halves(${quads[1]}));
    }
</%def>

<%def name="add_chunk()">\
        __global const uchar *record = start + record_at(0, chunk);
        uint a[2][2][4];
        float4 scales[2], offsets[2];
        #pragma unroll
        for (int h = 0; h < 2; h++) {
            const uint4 quads = packed_quad(record, chunk, h, t, 4 * g);
% for column in range(4):
            a[h][${column // 2}][${column % 2}] = code_pair(quads.s${column}, 0);
            a[h][${column // 2}][${2 + column % 2}] = code_pair(quads.s${column}, 1);
% endfor
            scales[h] = packed_scale(record, chunk, h, 4 * g);
% if block.has_offset:
            offsets[h] = packed_offset(record, chunk, h, 4 * g);
% endif
        }
        #pragma unroll
        for (int tile = 0; tile < ${tiles}; tile++) {
% if arranged:
            const uint4 piece = ((__global const uint4 *)${arranged})[((m0 / 8 + tile) * ${packing.chunks} + chunk) * 32 + g * 4 + t];
% elif gain:
            const uint4 piece = normed[chunk * 4 + t];
% else:
            const uint4 piece = (uint4)(((__global const uint2 *)${x})[chunk * 8 + t], ((__global const uint2 *)${x})[chunk * 8 + 4 + t]);
% endif
            const uint b[2][2] = {{piece.s0, piece.s1}, {piece.s2, piece.s3}};
% for own in [[0], [1]] if packing.halves == 2 else [[0, 1]]:
            {
                float d[3][4] = {{0}};
    % for h in own:
                multiply_add(d[0], a[${h}][0], b[${h}]);
                multiply_add(d[1], a[${h}][1], b[${h}]);
        % if block.has_offset:
                multiply_add(d[2], ones, b[${h}]);
        % endif
    % endfor
    % for row in range(min(rows, 2)):
                sums[tile][${row}] += (float4)(d[0][${row}], d[0][${2 + row}], d[1][${row}], d[1][${2 + row}]) * scales[${own[0]}];
        % if block.has_offset:
                sums[tile][${row}] += d[2][${row}] * offsets[${own[0]}];
        % endif
    % endfor
            }
% endfor
        }
</%def>

% if arranged:
${kernel("arrange", x, *([gain] if gain else []), arranged, items=[128, round_up(M, rows)], local=[128, 1])} {
    const int row = get_group_id(1), m = min(row, ${M} - 1);
    ${arrange("m", 128, f"((__global uint4 *){arranged})[(row / 8 * {packing.chunks} + i / 4) * 32 + row % 8 * 4 + i % 4]")}
}
% endif

<% operands = [arranged] if arranged else [x, gain] if gain else [x] %>
${kernel("product", *(operand.read_only for operand in operands), packed.read_only, y, items=[team * packing.panels, cdiv(M, rows)], local=[group, 1])} {
    const uint me = get_local_id(0) % ${team}, t = me % 4, g = me % 32 / 4, split = me / 32;
    const int panel = get_global_id(0) / ${team}, m0 = get_group_id(1) * ${rows};
    __global const uchar *start = (__global const uchar *)${packed} + record_at(min(panel, ${packing.panels - 1}), 0);
% if FETCH:
    for (uint line = me; line < ${min(FETCH * 1024, packing.panel_size) // 128}; line += ${team})
        asm volatile("prefetch.global.L2 [%0];" :: "l"(start + line * 128));
% endif
% if gain and is_one_row:
    __local uint4 normed[${K // 8}];
    ${arrange("0", group, "normed[i]")}
    barrier(CLK_LOCAL_MEM_FENCE);
% endif
    const uint ones[4] = {0x3c003c00, 0x3c003c00, 0x3c003c00, 0x3c003c00};
    float4 sums[${tiles}][2];
    #pragma unroll
    for (int tile = 0; tile < ${tiles}; tile++) sums[tile][0] = sums[tile][1] = 0;
    #pragma unroll ${UNROLL}
    for (uint step = 0; step < ${packing.chunks // SPLIT}; step++) {
        const uint chunk = step * ${SPLIT} + split;
        ${add_chunk()}
    }
% if packing.chunks % SPLIT:
    if (split < ${packing.chunks % SPLIT}) {
        const uint chunk = ${packing.chunks // SPLIT * SPLIT} + split;
        ${add_chunk()}
    }
% endif

    __local float all_parts[${PANELS}][${rows}][${SPLIT}][36] __attribute__((aligned(16)));
    __local float (*parts)[${SPLIT}][36] = all_parts[get_local_id(0) / ${team}];
% if is_one_row:
    if (t == 0) *(__local float4 *)&parts[0][split][4 * g] = sums[0][0];
% else:
    #pragma unroll
    for (int i = 0; i < ${2 * tiles}; i++) *(__local float4 *)&parts[i / 2 * 8 + 2 * t + i % 2][split][4 * g] = sums[i / 2][i % 2];
% endif
    barrier(CLK_LOCAL_MEM_FENCE);
    ${ends.finish(rows, SPLIT, team)}
}
