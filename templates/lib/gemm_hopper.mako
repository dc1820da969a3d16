## The matrix product on Hopper's warpgroup instructions. See gemm/wgmma.cl.mako for the tunables.
<%namespace name="nvidia" file="gemm_nvidia.mako"/>
<%namespace name="output" file="gemm_nvidia_output.mako"/>

## `schedule` is from gemm/tensor_cores.py.
<%def name="product(schedule, a, b, y)">
<%
tile, groups, stages, ahead = schedule.tile, schedule.groups, schedule.stages, schedule.ahead
blocks, count = 2 * tile.bm // tile.threads, tile.bn // 2
plan.rewrite(".target sm_90", ".target sm_90a")
plan.rewrite("//sm_90a ", "")
if groups < tile.tiles and schedule.resident > 1:
    plan.rewrite(".reqntid", f".minnctapersm {schedule.resident}\n.reqntid")  # limits registers, so that all groups fit
registers = ", ".join(f"%{index}" for index in range(count))
sums = ", ".join(f'"+f"(d[{index}])' for index in range(count))
instruction = f"wgmma.mma_async.sync.aligned.m64n{tile.bn}k{32 // tile.itemsize}.f32.{tile.operand}.{tile.operand}"
%>
// OpenCL cannot target sm_90a, so its instructions are comments here, which are switched on in the built PTX.

// Describes 128-byte swizzled rows, in groups of 8 that are 1024 bytes apart.
static inline ulong describe(uint address) {
    return upsample(0x40000040u, 0x10000u | address >> 4);
}

% if tile.split_tf32:
% for name, keep in (("multiply", 0), ("multiply_add", 1)):
static inline __attribute__((always_inline)) void ${name}(float *d, const uint *a, uint b) {
    asm volatile("//sm_90a ${instruction} {${registers}}, {${", ".join(f"%{count + i}" for i in range(4))}}, %${count + 4}, ${keep}, 1, 1;\n"
        : ${sums}
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(describe(b)));
}

% endfor
% else:
static inline __attribute__((always_inline)) void multiply_add(float *d, uint a, uint b) {
    asm volatile("//sm_90a ${instruction} {${registers}}, %${count}, %${count + 1}, 1, 1, 1${"" if tile.operand == "tf32" else ", 0, 0"};\n"
        : ${sums}
        : "l"(describe(a)), "l"(describe(b)));
}
% endif

// Keeps the compiler from moving uses of the sums across a fence or a wait.
static inline __attribute__((always_inline)) void pin(float *d) {
    #pragma unroll
    for (int i = 0; i < ${count}; i++) asm volatile("" : "+f"(d[i]));
}

${nvidia.open_kernel(tile, a, b, y, stages, groups, late_size=True)}
% if tile.split_tf32:
    float slab_sum[${count}];
    #pragma unroll
    for (int i = 0; i < ${count}; i++) slab_sum[i] = 0;
% endif
    const uint first_row = warp / 4 * ${64 * blocks};
    #pragma unroll 1
    for (int step = 0; step < ${ahead}; step++) {
        ${nvidia.load_slab(tile, groups, "step")}
    }
    uint reading = 0, writing = ${ahead % stages}, own = get_group_id(0);
    do {
        float sum[${blocks}][${count}];
        #pragma unroll
        for (int i = 0; i < ${blocks * count}; i++) sum[i / ${count}][i % ${count}] = 0;
        #pragma unroll 1
        for (int step = 0; step < ${tile.steps}; step++) {
            asm volatile("cp.async.wait_group ${ahead - 1};" ::: "memory");
            asm volatile("//sm_90a fence.proxy.async.shared::cta;\n" ::: "memory");
            barrier(CLK_LOCAL_MEM_FENCE);
            const uint a_slab = shared + reading * ${tile.stage_bytes} + first_row * 128;
            const uint b_slab = shared + reading * ${tile.stage_bytes} + ${tile.a_bytes};
% if tile.split_tf32:
            uint high[4][4], low[4][4];
            #pragma unroll
            for (int k = 0; k < 4; k++) {
                load_matrices(low[k], a_slab + (warp % 4 * 16 + lane % 16) * 128 + (k * 2 + lane / 16 ^ lane % 8) * 16);
                #pragma unroll
                for (int i = 0; i < 4; i++) {
                    high[k][i] = to_tf32(as_float(low[k][i]));
                    low[k][i] = as_uint(as_float(low[k][i]) - as_float(high[k][i]));
                    asm volatile("" : "+r"(high[k][i]), "+r"(low[k][i]));
                }
            }
            pin(slab_sum);
            asm volatile("//sm_90a wgmma.fence.sync.aligned;\n" ::: "memory");
            // The small products go first, while the sum is small too.
% for k in range(4):
            ${"multiply_add" if k else "multiply"}(slab_sum, low[${k}], b_slab + ${32 * k});
            multiply_add(slab_sum, high[${k}], b_slab + ${tile.bn * 128 + 32 * k});
% endfor
            #pragma unroll
            for (int k = 0; k < 4; k++) multiply_add(slab_sum, high[k], b_slab + k * 32);
% else:
            #pragma unroll
            for (int i = 0; i < ${blocks}; i++) pin(sum[i]);
            asm volatile("//sm_90a wgmma.fence.sync.aligned;\n" ::: "memory");
            #pragma unroll
            for (int k = 0; k < 4; k++) {
                #pragma unroll
                for (int i = 0; i < ${blocks}; i++) multiply_add(sum[i], a_slab + i * 8192 + k * 32, b_slab + k * 32);
            }
% endif
            asm volatile("//sm_90a wgmma.commit_group.sync.aligned;\n" ::: "memory");
            ${nvidia.load_slab(tile, groups, "writing")}
            asm volatile("//sm_90a wgmma.wait_group.sync.aligned ${schedule.lag};\n" ::: "memory");
% if tile.split_tf32:
            pin(slab_sum);
            #pragma unroll
            for (int i = 0; i < ${count}; i++) sum[0][i] += slab_sum[i];
% endif
            reading = reading == ${stages - 1} ? 0 : reading + 1;
            writing = writing == ${stages - 1} ? 0 : writing + 1;
        }
        asm volatile("//sm_90a wgmma.wait_group.sync.aligned 0;\n" ::: "memory");
        #pragma unroll
        for (int i = 0; i < ${blocks}; i++) pin(sum[i]);
        ${output.store_sums(tile, y, blocks, tile.bn, "first_row + warp % 4 * 16", 64, "0", f"(reading + {stages - 1}) % {stages}")}
    } while (${f"(own += {groups}) < {tile.tiles}" if groups < tile.tiles else "false"});
}
</%def>
