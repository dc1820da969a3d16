## The matrix product on Hopper's warpgroup instructions. gemm/wgmma.cl.mako has the tunables.
##
##                  BN columns
##             +------------------+                      The ring of stages
##   64 rows   |   warpgroup 0    |  <-- `filled` --  +-------+-------+-------+  <--  the last warpgroup copies A
##   or 128    +------------------+                   | stage | stage |  ...  |       in chunks, and has the copy
##             |   warpgroup 1    |  -- `emptied` --> +-------+-------+-------+       engine bring B
##             +------------------+
##
## Each stage has those two signals, so that no warp waits for more than the stage that it needs. A stage holds
## `depth` slabs of A and then as many of B. With two teams of warpgroups, the teams take alternate tiles, and pass
## the ring to each other by the signals `turns`: one multiplies while the other stores.
<%namespace name="signals" file="hopper_signals.mako"/>
<%namespace name="ptx" file="gemm_ptx.mako"/>
<%namespace name="nvidia" file="gemm_nvidia.mako"/>
<%namespace name="output" file="gemm_nvidia_output.mako"/>

## A warpgroup's `blocks` of 64 rows stay in the tensor cores' care from a tile's first slab to its last.
## `multiply_stage` returns once the stage before has been multiplied.
<%def name="_define_direct(tile, blocks, depth)">
<% count = tile.bn // 2 %>
${ptx.define_wgmma("multiply_add", tile.operand, tile.bn)}
static inline __attribute__((always_inline)) void multiply_stage(float *sum, float *unused, uint a_slab, uint b_slab) {
    // The tensor cores do not otherwise see what threads have copied.
    asm volatile("//sm_90a fence.proxy.async.shared::cta;\n" ::: "memory");
    ${ptx.pin("sum", blocks * count)}
    begin_products();
% for slab in range(depth):
    #pragma unroll
    for (int k = 0; k < 128; k += 32) {
        #pragma unroll
        for (int i = 0; i < ${blocks}; i++)
            multiply_add(sum + i * ${count}, a_slab + ${slab * tile.a_bytes} + i * 64 * 128 + k, b_slab + ${slab * tile.b_bytes} + k);
    }
% endfor
    commit_products();
    ${ptx.await_products(1)}
}
</%def>

## fp32 as three tf32 products. Tensor cores truncate their sums, so each slab's is added outside them.
<%def name="_define_split(tile)">
<% count = tile.bn // 2 %>
${ptx.define_wgmma("multiply", "tf32", tile.bn, adds=False, a_in_registers=True)}
${ptx.define_wgmma("multiply_add", "tf32", tile.bn, a_in_registers=True)}
static inline __attribute__((always_inline)) void multiply_stage(float *sum, float *slab_sum, uint a_slab, uint b_high) {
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
    ${ptx.await_products(0)}
    ${ptx.pin("slab_sum", count)}
    #pragma unroll
    for (int i = 0; i < ${count}; i++) sum[i] += slab_sum[i];
}
</%def>

## `schedule` is a HopperSchedule from gemm/hopper.py.
<%def name="product(schedule, a, b, y)">
<%
tile, groups, teams, registers = schedule.tile, schedule.groups, schedule.teams, schedule.registers
stages, depth = schedule.stages, schedule.depth
buffers, warps, steps = tile.buffers(plan, a, b), tile.threads // 32, tile.steps // depth
a_bytes, b_bytes, stage_bytes = depth * tile.a_bytes, depth * tile.b_bytes, depth * tile.stage_bytes
plan.rewrite(f".reqntid {schedule.threads},", f".minnctapersm {schedule.resident}\n.reqntid {schedule.threads},")  # fixes registers.initial
%>
${ptx.define_hopper()}
${signals.define()}
${nvidia.prepare(tile, buffers)}
${_define_split(tile) if tile.split_tf32 else _define_direct(tile, schedule.blocks, depth)}
${output.define_merge(tile, schedule.blocks, tile.bn)}

// A place in the ring, and the parity of the lap.
typedef struct { uint stage, parity; } Place;

static inline Place advance(Place at, uint steps) {
    const uint stage = at.stage + steps % ${stages}, parity = at.parity ^ steps / ${stages} % 2;
    return stage < ${stages} ? (Place){stage, parity} : (Place){stage - ${stages}, parity ^ 1};
}

// Starts copying B's part of a step.
static inline void copy_columns(__global const uint4 *panel, uint step, uint stage, uint signal) {
    arrive_expecting(signal, ${b_bytes});
    copy_in_bulk(stage + ${a_bytes}, panel + step * ${b_bytes // 16}, ${b_bytes}, signal);
}

${nvidia.signature(tile, buffers, groups, y, schedule.threads)} {
    ${ptx.declare_shared(schedule.shared_bytes)}
    const uint trays = shared + ${stages * stage_bytes}, filled = trays + ${teams * tile.tray_bytes};
    const uint emptied = filled + ${8 * stages}, turns = emptied + ${8 * stages};
    const uint t = get_local_id(0);
    uint own = get_group_id(0), warp;
    // The shuffle shows the compiler that a whole warp takes each branch below.
    asm("shfl.sync.idx.b32 %0, %1, 0, 31, 0xffffffff;" : "=r"(warp) : "r"(t / 32));
    if (t < ${2 * stages + teams}) {
        make_signal(filled + 8 * t, t < ${stages} ? ${tile.copiers + 1} : ${warps});
        publish_signals();
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    Place at = {0, 0};
    if (warp >= ${teams * warps}) {
% if registers.moved:
        asm volatile("//sm_90a setmaxnreg.dec.sync.aligned.u32 ${registers.copying};\n");
% endif
        do {
            Loader loader;
            aim(&loader, own, ${buffers.staged}, ${buffers.panels});
            #pragma unroll 1
            for (int step = 0; step < ${steps}; step++, at = advance(at, 1)) {
                const uint stage = shared + at.stage * ${stage_bytes}, signal = filled + 8 * at.stage;
% if schedule.wraps:
                await_signal(emptied + 8 * at.stage, at.parity ^ 1);
                if (t % ${tile.copiers} == 0 && (own != get_group_id(0) || step >= ${stages})) copy_columns(loader.panel, step, stage, signal);
% endif
% for slab in range(depth):
                copy_rows(&loader, step * ${depth} + ${slab}, stage + ${slab * tile.a_bytes});
% endfor
                ${"arrive" if tile.gathers else "arrive_after_copies"}(signal);
            }
        } while (${f"(own += {groups}) < {tile.tiles}" if groups < tile.tiles else "false"});
        asm volatile("cp.async.wait_all;" ::: "memory");
    } else {
        // B's first stages are asked for here, where there is nothing to do yet.
        if (t == 0) {
            #pragma unroll
            for (int step = 0; step < ${min(stages, steps)}; step++)
                copy_columns(panel_of(own, ${buffers.panels}), step, shared + step * ${stage_bytes}, filled + 8 * step);
        }
% if registers.moved:
        asm volatile("//sm_90a setmaxnreg.inc.sync.aligned.u32 ${registers.multiplying};\n");
% endif
% if teams > 1:
        const uint team = warp / ${warps};
        uint turn = team ^ 1;  // the parity that it waits for; the first team starts at once
        warp %= ${warps};
        if (team) at = advance(at, ${steps});
        if ((own += team * ${groups}) >= ${tile.tiles}) return;
% endif
        const uint first_row = warp / 4 * ${64 * schedule.blocks};
        float slab_sum[${schedule.sums if tile.split_tf32 else 1}] = {0};
        do {
            float sum[${schedule.sums}];
            #pragma unroll
            for (int i = 0; i < ${schedule.sums}; i++) sum[i] = 0;
% if teams > 1:
            await_signal(turns + 8 * team, turn);
% endif
            uint previous = 0;
            #pragma unroll 1
            for (int step = 0; step < ${steps}; step++, previous = at.stage, at = advance(at, 1)) {
                const uint stage = shared + at.stage * ${stage_bytes};
                await_signal(filled + 8 * at.stage, at.parity);
                multiply_stage(sum, slab_sum, stage + first_row * 128, stage + ${a_bytes});
% if schedule.wraps and tile.split_tf32:
                if (t % 32 == 0) arrive(emptied + 8 * at.stage);
% elif schedule.wraps:
                if (t % 32 == 0 && step > 0) arrive(emptied + 8 * previous);
% endif
            }
% if teams > 1:
            if (t % 32 == 0) arrive(turns + 8 * (team ^ 1));
            at = advance(at, ${steps});
            turn ^= 1;
% endif
            ${ptx.await_products(0)}
            ${ptx.pin("sum", schedule.sums)}
% if groups < tile.tiles and not tile.split_tf32:
            if (t % 32 == 0) arrive(emptied + 8 * previous);
% endif
            ${output.store_sums(tile, buffers, y, "sum", "own", schedule.blocks, tile.bn, "first_row + warp % 4 * 16", 64, "0", "trays")}
        } while (${f"(own += {teams * groups}) < {tile.tiles}" if groups < tile.tiles else "false"});
    }
}
</%def>
