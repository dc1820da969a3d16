## How the mma.sync and wgmma kernels write their sums. `tile` is a Layout from gemm/tensor_cores.py.
<%namespace name="output" file="gemm_output.mako"/>

## Writes sum[blocks][columns / 2] to the tile `own`: a warp's blocks of 16 rows, `row_step` apart, from
## (first_row, first_column). No copy may be on its way to `free_stage`.
<%def name="store_sums(tile, y, blocks, columns, first_row, row_step, first_column, free_stage)">
<%
gemm, width = tile.gemm, tile.per_chunk
regroups = gemm.n % width and gemm.n > 16
%>
% if tile.splits > 1:
    ${_merge_splits(tile, blocks, columns, first_row)}
% endif
    const int m0 = own / ${tile.tiles_across} * ${tile.bm} + ${first_row}, n0 = own % ${tile.tiles_across} * ${tile.bn} + ${first_column};
% if regroups:
    barrier(CLK_LOCAL_MEM_FENCE);
    const uint tray = shared + ${free_stage} * ${tile.stage_bytes} + warp * 1024;
% endif
    #pragma unroll
    for (int i = 0; i < ${2 * blocks}; i++) {
        const int top_row = m0 + i / 2 * ${row_step} + i % 2 * 8;
% if regroups:
        ${_store_regrouped(tile, y, columns)}
% else:
        const int m = top_row + lane / 4;
        if (m >= ${gemm.m}) continue;
        #pragma unroll
        for (int j = 0; j < ${columns // (4 * width)}; j++) {
            const int n = n0 + (j * 4 + lane % 4) * ${width};
            const float *pairs = &sum[i / 2][j * ${2 * width} + i % 2 * 2];
            const float${width} value = (float${width})(${", ".join(f"pairs[{e // 2 * 4 + e % 2}]" for e in range(width))});
            ${output.put(gemm, y, "value", width, "m", "n")}
        }
% endif
    }
</%def>

<%def name="_store_regrouped(tile, y, columns)">
<% gemm, width = tile.gemm, tile.per_chunk %>
// These rows cannot be written in aligned vectors. 8 x 32 sums pass through the warp's tray, and leave a row at a time.
#pragma unroll
for (int j = 0; j < ${columns // 32}; j++) {
    const int n = n0 + j * 32 + lane;
    #pragma unroll
    for (int part = 0; part < 2; part++) {
        const float *pairs = &sum[i / 2][j * 16 + part * 8 + i % 2 * 2];
        const uint chunk = ${"part * 4 + lane % 4" if width == 4 else "lane % 4 * 2 + part"};
        asm volatile("st.shared.v4.f32 [%0], {%1, %2, %3, %4};"
            :: "r"(tray + lane / 4 * 128 + (chunk ^ lane / 4 % 2 * 5) * 16), "f"(pairs[0]), "f"(pairs[1]), "f"(pairs[4]), "f"(pairs[5]) : "memory");
    }
    asm volatile("bar.warp.sync 0xffffffff;" ::: "memory");
    float values[8];
    #pragma unroll
    for (int row = 0; row < 8; row++)
        asm volatile("ld.shared.f32 %0, [%1];" : "=f"(values[row]) : "r"(tray + row * 128 + (lane * 4 ^ row % 2 * 80)) : "memory");
    asm volatile("bar.warp.sync 0xffffffff;" ::: "memory");
    #pragma unroll
    for (int row = 0; row < 8; row++) {
        const int m = top_row + row;
        if (m < ${gemm.m}) ${output.put(gemm, y, "values[row]", 1, "m", "n")}
    }
}
</%def>

<%def name="_merge_splits(tile, blocks, columns, first_row)">
<%
quads = blocks * columns // 8
# With few rows, most threads hold nothing worth moving.
if_needed = f"if ({first_row} + lane / 4 < {tile.gemm.m}) " if tile.gemm.m < tile.bm else ""
%>
    // Every split saves its sums. The last to arrive adds them in a fixed order, so results repeat exactly.
    const int slot = batch * ${tile.tiles} + own;
    __global float4 *saved = (__global float4 *)partial + slot * ${tile.splits * quads * tile.threads} + t;
    #pragma unroll
    for (int i = 0; i < ${quads}; i++) {
        const float *four = &sum[i / ${columns // 8}][i % ${columns // 8} * 4];
        ${if_needed}saved[(split * ${quads} + i) * ${tile.threads}] = (float4)(four[0], four[1], four[2], four[3]);
    }
    barrier(CLK_GLOBAL_MEM_FENCE);
    uint earlier = 0, last;
    // The counter wraps to zero, ready for the next call.
    if (t == 0) asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], ${tile.splits - 1};" : "=r"(earlier) : "l"(arrivals + slot) : "memory");
    asm volatile("{ .reg .pred p; setp.eq.u32 p, %1, ${tile.splits - 1}; bar.red.popc.u32 %0, 0, p; }" : "=r"(last) : "r"(earlier) : "memory");
    if (!last) return;
    #pragma unroll
    for (int i = 0; i < ${quads * 4}; i++) sum[i / ${columns // 2}][i % ${columns // 2}] = 0;
    #pragma unroll ${max(1, min(tile.splits, 32 // quads))}
    for (int other = 0; other < ${tile.splits}; other++) ${if_needed}{
        #pragma unroll
        for (int i = 0; i < ${quads}; i++) {
            float *four = &sum[i / ${columns // 8}][i % ${columns // 8} * 4], part[4];
            asm volatile("ld.global.cg.v4.f32 {%0, %1, %2, %3}, [%4];"
                : "=f"(part[0]), "=f"(part[1]), "=f"(part[2]), "=f"(part[3]) : "l"(saved + (other * ${quads} + i) * ${tile.threads}));
            #pragma unroll
            for (int e = 0; e < 4; e++) four[e] += part[e];
        }
    }
</%def>
