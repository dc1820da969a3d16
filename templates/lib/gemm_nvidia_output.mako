## How the mma.sync and wgmma products write their sums. `tile` is a TensorCoreTile from gemm/tensor_cores.py.
##
## A warp holds `blocks` blocks of 16 rows by `columns`. Element 4 * j + i of a thread's sums for a block is at
##     row lane / 4 + i / 2 * 8,    column 8 * j + lane % 4 * 2 + i % 2
## and B's columns were packed in such an order that a thread's pairs make whole vectors of the output.
<%namespace name="output" file="gemm_output.mako"/>

## Defines `merge_splits`, if work-groups share k.
<%def name="define_merge(tile, blocks, columns)">
<%
quads = blocks * columns // 8
together = next(count for count in (4, 2, 1) if count == 1 or count * tile.splits <= 16)
%>
% if tile.splits > 1:
// Every split saves its sums. The last to arrive adds them in a fixed order, so that results repeat, and gets true.
// With few rows, most threads hold nothing worth moving.
static inline __attribute__((always_inline)) bool merge_splits(float *sum, uint tile, bool holds_rows, __global uint *arrivals, __global float *partial) {
    const uint t = get_local_id(0), slot = OWN_BATCH * ${tile.tiles} + tile;
    __global float4 *saved = (__global float4 *)partial + slot * ${tile.splits * quads * tile.threads} + t;
    #pragma unroll
    for (int i = 0; i < ${quads}; i++) {
        if (holds_rows) saved[(OWN_SPLIT * ${quads} + i) * ${tile.threads}] = (float4)(sum[4 * i], sum[4 * i + 1], sum[4 * i + 2], sum[4 * i + 3]);
    }
    // Barrier 1 leaves out the threads that only copy.
    asm volatile("bar.sync 1, ${tile.threads};" ::: "memory");
    uint earlier = 0, last;
    // The counter wraps to zero, ready for the next call.
    if (t == 0) asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], ${tile.splits - 1};" : "=r"(earlier) : "l"(arrivals + slot) : "memory");
    asm volatile("{ .reg .pred p; setp.eq.u32 p, %1, ${tile.splits - 1}; bar.red.popc.u32 %0, 1, ${tile.threads}, p; }" : "=r"(last) : "r"(earlier) : "memory");
    if (!last) return false;
    if (!holds_rows) return true;
    // Loads go in batches, so that many are on their way at once. A split's own sums are still in its registers.
    #pragma unroll
    for (int first = 0; first < ${quads}; first += ${together}) {
        float parts[${together * tile.splits}][4];
        #pragma unroll
        for (int j = 0; j < ${together * tile.splits}; j++) {
            const int i = first + j / ${tile.splits}, split = j % ${tile.splits};
            #pragma unroll
            for (int e = 0; e < 4; e++) parts[j][e] = sum[4 * i + e];
            asm volatile("{ .reg .pred other; setp.ne.s32 other, %5, 0; @other ld.global.cg.v4.f32 {%0, %1, %2, %3}, [%4]; }"
                : "+f"(parts[j][0]), "+f"(parts[j][1]), "+f"(parts[j][2]), "+f"(parts[j][3])
                : "l"(saved + (split * ${quads} + i) * ${tile.threads}), "r"(split - OWN_SPLIT));
        }
        #pragma unroll
        for (int j = 0; j < ${together * tile.splits}; j++) {
            float *total = sum + 4 * (first + j / ${tile.splits});
            #pragma unroll
            for (int e = 0; e < 4; e++) total[e] = j % ${tile.splits} ? total[e] + parts[j][e] : parts[j][e];
        }
    }
    return true;
}
% endif
</%def>

## A block that writes the array `sum` to the tile `own`. The warp's blocks are `row_step` apart, from
## (first_row, first_column) of the tile. `trays` is the address of `tile.tray_bytes` of free shared memory.
<%def name="store_sums(tile, buffers, y, sum, own, blocks, columns, first_row, row_step, first_column, trays)">
<% gemm, width, regroups = tile.gemm, tile.per_chunk, tile.tray_bytes > 0 %>
{
    const int own_lane = get_local_id(0) % 32;
    const int m0 = ${tile.row_of(own)} * ${tile.bm} + ${first_row}, n0 = ${tile.column_of(own)} * ${tile.bn} + ${first_column};
% if tile.splits > 1:
    if (!merge_splits(${sum}, ${own}, ${f"m0 + own_lane / 4 < {gemm.m}" if gemm.m < tile.bm else "true"}, ${buffers.arrivals[0]}, ${buffers.partial[0]})) return;
% endif
% if regroups:
    const uint tray = ${trays} + get_local_id(0) / 32 * 1024;
% endif
    #pragma unroll
    for (int i = 0; i < ${2 * blocks}; i++) {
        const int top_row = m0 + i / 2 * ${row_step} + i % 2 * 8;
        const float *row_sums = ${sum} + i / 2 * ${columns // 2} + i % 2 * 2;
% if regroups:
        ${_store_regrouped(tile, y, columns, "row_sums", "top_row", "n0", "own_lane", "tray")}
% else:
        const int m = top_row + own_lane / 4;
% if gemm.m % tile.bm:
        if (m >= ${gemm.m}) continue;
% endif
        #pragma unroll
        for (int j = 0; j < ${columns // (4 * width)}; j++) {
            const int n = n0 + (j * 4 + own_lane % 4) * ${width};
            const float *pairs = row_sums + j * ${2 * width};
            const float${width} value = (float${width})(${", ".join(f"pairs[{e // 2 * 4 + e % 2}]" for e in range(width))});
            ${output.put(gemm, y, "value", width, "m", "n", "OWN_BATCH", inside=gemm.n % tile.bn == 0)}
        }
% endif
    }
}
</%def>

<%def name="_store_regrouped(tile, y, columns, sums, top_row, first_column, place, tray)">
<% gemm, width = tile.gemm, tile.per_chunk %>
// These rows cannot be written in aligned vectors. 8 x 32 sums pass through the warp's tray, and leave a row at a time.
#pragma unroll
for (int j = 0; j < ${columns // 32}; j++) {
    const int n = ${first_column} + j * 32 + ${place};
    const uint odd_row_swizzle = 5;  // of 16-byte chunks, which puts two neighbouring rows in different banks
    #pragma unroll
    for (int part = 0; part < 2; part++) {
        const float *pairs = ${sums} + j * 16 + part * 8;
        const uint row = ${place} / 4, chunk = ${f"part * 4 + {place} % 4" if width == 4 else f"{place} % 4 * 2 + part"};
        asm volatile("st.shared.v4.f32 [%0], {%1, %2, %3, %4};"
            :: "r"(${tray} + row * 128 + (chunk ^ row % 2 * odd_row_swizzle) * 16), "f"(pairs[0]), "f"(pairs[1]), "f"(pairs[4]), "f"(pairs[5]) : "memory");
    }
    asm volatile("bar.warp.sync 0xffffffff;" ::: "memory");
    float values[8];
    #pragma unroll
    for (int row = 0; row < 8; row++)
        asm volatile("ld.shared.f32 %0, [%1];" : "=f"(values[row]) : "r"(${tray} + row * 128 + (${place} * 4 ^ row % 2 * odd_row_swizzle * 16)) : "memory");
    asm volatile("bar.warp.sync 0xffffffff;" ::: "memory");
    #pragma unroll
    for (int row = 0; row < 8; row++) {
        const int m = ${top_row} + row;
        if (m < ${gemm.m}) ${output.put(gemm, y, "values[row]", 1, "m", "n", "OWN_BATCH")}
    }
}
</%def>
