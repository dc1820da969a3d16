## The matrix product on Hopper's warpgroup instructions. gemm/wgmma.cl.mako has the tunables.
##
##                  BN columns                     The ring of stages, at one step along k
##             +------------------+
##   64 rows   |   warpgroup 0    |               ... | lag: still being | reading: being | ahead: being | ...
##   or 128    +------------------+                   |   multiplied     |   multiplied   |    copied    |
##             |   warpgroup 1    |                                                          `writing` is the last
##             +------------------+
##
## Every thread both copies and multiplies. A step's one barrier says that `reading` has arrived, and that no
## warpgroup still needs the stage that is written next.
<%namespace name="ptx" file="gemm_ptx.mako"/>
<%namespace name="nvidia" file="gemm_nvidia.mako"/>
<%namespace name="output" file="gemm_nvidia_output.mako"/>

## A warpgroup's `blocks` of 64 rows stay in the tensor cores' care from a tile's first slab to its last.
<%def name="_define_direct(tile, blocks, lag)">
<% count = tile.bn // 2 %>
${ptx.define_wgmma("multiply_add", tile.operand, tile.bn)}
static inline __attribute__((always_inline)) void start_slab(float *sum, float *unused, uint a_slab, uint b_slab) {
    ${ptx.pin("sum", blocks * count)}
    begin_products();
    #pragma unroll
    for (int k = 0; k < 128; k += 32) {
        #pragma unroll
        for (int i = 0; i < ${blocks}; i++) multiply_add(sum + i * ${count}, a_slab + i * 64 * 128 + k, b_slab + k);
    }
    commit_products();
}

static inline __attribute__((always_inline)) void finish_slab(float *sum, float *unused) {
    ${ptx.await_products(lag)}
}
</%def>

## fp32 as three tf32 products. Tensor cores truncate their sums, so each slab's is added outside them.
<%def name="_define_split(tile)">
<% count = tile.bn // 2 %>
${ptx.define_wgmma("multiply", "tf32", tile.bn, adds=False, a_in_registers=True)}
${ptx.define_wgmma("multiply_add", "tf32", tile.bn, a_in_registers=True)}
static inline __attribute__((always_inline)) void start_slab(float *sum, float *slab_sum, uint a_slab, uint b_high) {
    const uint lane = get_local_id(0) % 32, row = get_local_id(0) / 32 % 4 * 16 + lane % 16, b_low = b_high + ${tile.bn} * 128;
    uint high[16], low[16];
    #pragma unroll
    for (int k = 0; k < 4; k++) load_matrices(low + 4 * k, a_slab + row * 128 + (k * 2 + lane / 16 ^ lane % 8) * 16);
    #pragma unroll
    for (int i = 0; i < 16; i++) {
        high[i] = to_tf32(as_float(low[i]));
        low[i] = as_uint(as_float(low[i]) - as_float(high[i]));
    }
    ${ptx.pin("high", 16, "r")}
    ${ptx.pin("low", 16, "r")}
    ${ptx.pin("slab_sum", count)}
    begin_products();
    // The small products go first, while the sum is small too.
% for k in range(4):
    ${"multiply_add" if k else "multiply"}(slab_sum, low + ${4 * k}, b_high + ${32 * k});
    multiply_add(slab_sum, high + ${4 * k}, b_low + ${32 * k});
% endfor
    #pragma unroll
    for (int k = 0; k < 4; k++) multiply_add(slab_sum, high + 4 * k, b_high + 32 * k);
    commit_products();
}

static inline __attribute__((always_inline)) void finish_slab(float *sum, float *slab_sum) {
    ${ptx.await_products(0)}
    ${ptx.pin("slab_sum", count)}
    #pragma unroll
    for (int i = 0; i < ${count}; i++) sum[i] += slab_sum[i];
}
</%def>

## `schedule` is a HopperSchedule from gemm/tensor_cores.py.
<%def name="product(schedule, a, b, y)">
<%
tile, groups, stages, ahead = schedule.tile, schedule.groups, schedule.stages, schedule.ahead
buffers, blocks = tile.buffers(plan, a, b), 2 * tile.bm // tile.threads
count, operands = blocks * tile.bn // 2, f"{buffers.staged}, {buffers.panels}"
if groups < tile.tiles and schedule.resident > 1:
    plan.rewrite(".reqntid", f".minnctapersm {schedule.resident}\n.reqntid")  # limits registers, so that all groups fit
%>
${ptx.define_hopper()}
${nvidia.prepare(tile, buffers, groups)}
${_define_split(tile) if tile.split_tf32 else _define_direct(tile, blocks, schedule.lag)}
${output.define_merge(tile, blocks, tile.bn)}

${nvidia.signature(tile, buffers, groups, y)} {
    ${ptx.declare_shared(stages * tile.stage_bytes)}
    const uint warp = get_local_id(0) / 32, first_row = warp / 4 * ${64 * blocks};
    uint own = get_group_id(0), reading = 0, writing = ${ahead % stages};
    Loader loader;
    aim(&loader, own, ${operands});
    #pragma unroll 1
    for (int stage = 0; stage < ${ahead}; stage++) load_slab(&loader, shared + stage * ${tile.stage_bytes}, ${operands});
    float slab_sum[${count if tile.split_tf32 else 1}] = {0};
    do {
        float sum[${count}];
        #pragma unroll
        for (int i = 0; i < ${count}; i++) sum[i] = 0;
        #pragma unroll 1
        for (int step = 0; step < ${tile.steps}; step++) {
            const uint stage = shared + reading * ${tile.stage_bytes};
            ${ptx.await_copies(ahead - 1, for_wgmma=True)}
            start_slab(sum, slab_sum, stage + first_row * 128, stage + ${tile.a_bytes});
            load_slab(&loader, shared + writing * ${tile.stage_bytes}, ${operands});
            finish_slab(sum, slab_sum);
            reading = reading == ${stages - 1} ? 0 : reading + 1;
            writing = writing == ${stages - 1} ? 0 : writing + 1;
        }
        ${ptx.await_products(0)}
        ${ptx.pin("sum", count)}
        ${output.store_sums(tile, buffers, y, "sum", "own", blocks, tile.bn, "first_row + warp % 4 * 16", 64, "0", f"shared + (reading + {stages - 1}) % {stages} * {tile.stage_bytes}")}
    } while (${f"(own += {groups}) < {tile.tiles}" if groups < tile.tiles else "false"});
}
</%def>
