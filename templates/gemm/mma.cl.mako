// Implicit GEMM on the mma.sync tensor-core instructions of Ampere and later. cp.async keeps a ring of STAGES
// slabs of k filled in shared memory, and each warp multiplies a WM x WN part of the BM x BN tile out of it.
// fp32 takes three tf32 products, and adds each slab's result outside the tensor cores, which truncate their sums.
// BM, BN, WM, WN: reuse against the number of tiles and warps. ROW: bytes of k in a slab.
// SPLIT: work-groups that share k, for outputs too small to fill the device.
<%namespace name="nvidia" file="lib/gemm_nvidia.mako"/>
<%namespace name="output" file="lib/gemm_nvidia_output.mako"/>
<%
threads = 32 * (BM // WM) * (BN // WN)
tile = plan.module("gemm/tensor_cores.py").Layout(gemm, dtype, problem.tf32, BM, BN, ROW, threads, SPLIT)
blocks, count = WM // 16, WN // 2
stages = min(STAGES, tile.steps)
ahead = stages if stages == tile.steps else stages - 1
into = "slab_sum" if tile.split_tf32 else "sum"
%>
static inline void multiply_add(float *d, const uint *a, const uint *b) {
    asm("mma.sync.aligned.m16n8k${32 // tile.itemsize}.row.col.f32.${tile.operand}.${tile.operand}.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

${nvidia.open_kernel(tile, plan.tensors[gemm.a], plan.tensors[gemm.b], y, stages, tile.tiles)}
    const uint own = get_group_id(0);
    float sum[${blocks}][${count}];
    #pragma unroll
    for (int i = 0; i < ${blocks * count}; i++) sum[i / ${count}][i % ${count}] = 0;
    const uint first_row = warp / ${BN // WN} * ${WM}, first_column = warp % ${BN // WN} * ${WN};
    // ldmatrix takes one row address from each lane.
    const uint a_row = first_row + lane % 16, b_row = first_column + lane / 16 * 8 + lane % 8;
    #pragma unroll
    for (int step = 0; step < ${ahead}; step++) {
        ${nvidia.load_slab(tile, tile.tiles, "step")}
    }
    uint reading = 0, writing = ${ahead % stages};
    #pragma unroll 1
    for (int step = 0; step < ${tile.steps}; step++) {
        asm volatile("cp.async.wait_group ${ahead - 1};" ::: "memory");
        barrier(CLK_LOCAL_MEM_FENCE);
        ${nvidia.load_slab(tile, tile.tiles, "writing")}
        const uint a_slab = shared + reading * ${tile.stage_bytes}, b_slab = a_slab + ${tile.a_bytes};
% if tile.split_tf32:
        float slab_sum[${blocks}][${count}];
        #pragma unroll
        for (int i = 0; i < ${blocks * count}; i++) slab_sum[i / ${count}][i % ${count}] = 0;
% endif
        #pragma unroll
        for (int k = 0; k < ${ROW // 32}; k++) {
            const uint a_at = a_slab + a_row * ${ROW} + (k * 2 + lane / 16 ^ ${tile.swizzle("lane % 8")}) * 16;
            const uint b_at = b_slab + b_row * ${ROW} + (k * 2 + lane / 8 % 2 ^ ${tile.swizzle("lane % 8")}) * 16;
            uint b_parts[${tile.planes}][${WN // 4}];
            #pragma unroll
            for (int j = 0; j < ${WN // 16}; j++) {
% for plane in range(tile.planes):
                load_matrices(&b_parts[${plane}][j * 4], b_at + (${plane * BN} + j * 16) * ${ROW});
% endfor
            }
            #pragma unroll
            for (int i = 0; i < ${blocks}; i++) {
                uint a_part[4];
                load_matrices(a_part, a_at + i * ${16 * ROW});
% if tile.split_tf32:
                uint low[4];
                #pragma unroll
                for (int e = 0; e < 4; e++) {
                    const float value = as_float(a_part[e]);
                    a_part[e] = to_tf32(value);
                    low[e] = as_uint(value - as_float(a_part[e]));
                }
% endif
                #pragma unroll
                for (int j = 0; j < ${WN // 8}; j++) {
% if tile.split_tf32:
                    multiply_add(&slab_sum[i][j * 4], low, &b_parts[0][j * 2]);
                    multiply_add(&slab_sum[i][j * 4], a_part, &b_parts[1][j * 2]);
% endif
                    multiply_add(&${into}[i][j * 4], a_part, &b_parts[0][j * 2]);
                }
            }
        }
% if tile.split_tf32:
        #pragma unroll
        for (int i = 0; i < ${blocks * count}; i++) sum[i / ${count}][i % ${count}] += slab_sum[i / ${count}][i % ${count}];
% endif
        reading = reading == ${stages - 1} ? 0 : reading + 1;
        writing = writing == ${stages - 1} ? 0 : writing + 1;
    }
    ${output.store_sums(tile, y, blocks, WN, "first_row", 16, "first_column", "0")}
}
