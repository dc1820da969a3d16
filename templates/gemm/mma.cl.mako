// Implicit GEMM on the mma.sync tensor-core instructions of Ampere and later. cp.async keeps a ring of STAGES
// slabs of k filled in shared memory, and each warp multiplies a WM x WN part of the BM x BN tile out of it.
// fp32 takes three tf32 products, and adds each slab's result outside the tensor cores, which truncate their sums.
// BM, BN, WM, WN: reuse against the number of tiles and warps. ROW: bytes of k in a slab.
// SPLIT: work-groups that share k, for outputs too small to fill the device.
<%! VIEWS = True %>\
<%namespace name="ptx" file="lib/gemm_ptx.mako"/>
<%namespace name="nvidia" file="lib/gemm_nvidia.mako"/>
<%namespace name="output" file="lib/gemm_nvidia_output.mako"/>
<%
(gemm, a), b = context["gemm"].reading(plan), plan.tensors[context["gemm"].b]
threads = 32 * (BM // WM) * (BN // WN)
tile = plan.module("gemm/tensor_cores.py").TensorCoreTile(gemm, dtype, problem.tf32, BM, BN, ROW, threads, SPLIT, copiers=threads)
buffers = tile.buffers(plan, a, b)
blocks, count, chunks = WM // 16, WN // 2, tile.b_bytes // 16
stages = min(STAGES, tile.steps)
ahead = stages if stages == tile.steps else stages - 1
into = "slab_sum" if tile.split_tf32 else "sum"
%>
${nvidia.prepare(tile, buffers)}
${ptx.define_mma(tile.operand)}
${output.define_merge(tile, blocks, WN)}

// Starts copying a slab to `stage`, and commits the copies as one batch, even if no slab is left.
static inline __attribute__((always_inline)) void load_slab(const Loader *loader, uint slab, uint stage) {
    if (slab < ${tile.steps}) {
        copy_rows(loader, slab, stage);
        #pragma unroll
        for (int first = 0; first < ${chunks}; first += ${threads}) {
            const uint i = first + get_local_id(0);
            if (first + ${threads} <= ${chunks} || i < ${chunks}) copy_chunk(stage + ${tile.a_bytes} + i * 16, loader->panel + slab * ${chunks} + i);
        }
    }
    commit_copies();
}

${nvidia.signature(tile, buffers, tile.tiles, y, threads)} {
    ${ptx.declare_shared(stages * tile.stage_bytes)}
    const uint lane = get_local_id(0) % 32, warp = get_local_id(0) / 32;
    Loader loader;
    aim(&loader, get_group_id(0), ${buffers.staged}, ${buffers.panels});
    float sum[${blocks * count}];
    #pragma unroll
    for (int i = 0; i < ${blocks * count}; i++) sum[i] = 0;
    const uint first_row = warp / ${BN // WN} * ${WM}, first_column = warp % ${BN // WN} * ${WN};
    // ldmatrix takes one row address from each lane.
    const uint a_row = first_row + lane % 16, b_row = first_column + lane / 16 * 8 + lane % 8;
    #pragma unroll
    for (int step = 0; step < ${ahead}; step++) load_slab(&loader, step, shared + step * ${tile.stage_bytes});
    uint reading = 0, writing = ${ahead % stages};
    #pragma unroll 1
    for (int step = 0; step < ${tile.steps}; step++) {
        ${ptx.await_copies(ahead - 1)}
        load_slab(&loader, step + ${ahead}, shared + writing * ${tile.stage_bytes});
        const uint a_slab = shared + reading * ${tile.stage_bytes}, b_slab = a_slab + ${tile.a_bytes};
% if tile.split_tf32:
        float slab_sum[${blocks * count}];
        #pragma unroll
        for (int i = 0; i < ${blocks * count}; i++) slab_sum[i] = 0;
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
                    multiply_add(slab_sum + i * ${count} + j * 4, low, &b_parts[0][j * 2]);
                    multiply_add(slab_sum + i * ${count} + j * 4, a_part, &b_parts[1][j * 2]);
% endif
                    multiply_add(${into} + i * ${count} + j * 4, a_part, &b_parts[0][j * 2]);
                }
            }
        }
% if tile.split_tf32:
        #pragma unroll
        for (int i = 0; i < ${blocks * count}; i++) sum[i] += slab_sum[i];
% endif
        reading = reading == ${stages - 1} ? 0 : reading + 1;
        writing = writing == ${stages - 1} ? 0 : writing + 1;
    }
% if tile.tray_bytes:
    barrier(CLK_LOCAL_MEM_FENCE);  // the first stage becomes the trays
% endif
    ${output.store_sums(tile, buffers, y, "sum", "(uint)get_group_id(0)", blocks, WN, "first_row", 16, "first_column", "shared")}
}
