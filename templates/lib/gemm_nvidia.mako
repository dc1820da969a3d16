## What the mma.sync and wgmma kernels share. `tile` is a Layout from gemm/tensor_cores.py.
<%namespace name="output" file="gemm_output.mako"/>

<%def name="primitives(tile)">
static inline void copy_chunk(uint to, __global const void *from) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" :: "r"(to), "l"(from) : "memory");
}

// Writes zeros, and reads nothing, unless `valid`.
static inline void copy_or_zero(uint to, __global const void *from, bool valid) {
    asm volatile("cp.async.${"cg" if tile.copy_bytes == 16 else "ca"}.shared.global [%0], [%1], ${tile.copy_bytes}, %2;"
        :: "r"(to), "l"(from), "r"(valid ? ${tile.copy_bytes} : 0) : "memory");
}

static inline void load_matrices(uint *into, uint from) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
        : "=r"(into[0]), "=r"(into[1]), "=r"(into[2]), "=r"(into[3]) : "r"(from) : "memory");
}

// To nearest. Tensor cores would drop the low 13 bits instead.
static inline uint to_tf32(float value) {
    uint bits;
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
    return bits & 0xffffe000u;
}
</%def>

## Copies A to dense, zero-padded pixels.
<%def name="restage(tile, a, staged)">
<% source, gemm, width = tile.source, tile.gemm, tile.copy_bytes // tile.itemsize %>
${kernel("restage", a, staged, items=[staged.size // width], local=[256])} {
    const uint i = get_global_id(0) * ${width};
    if (i >= ${staged.size}) return;
    const int channel = i % ${gemm.channels}, pixel = i / ${gemm.channels} % ${gemm.pixels};
    const int batch = i / ${gemm.channels * gemm.pixels}, from = ${source.a_start("batch")}pixel * ${source.pixel_stride};
    float${width} value;
% for index in range(width):
    value.s${index} = channel + ${index} < ${source.channels} ? ${a.load(f"from + (channel + {index}) * {source.channel_stride}")} : 0;
% endfor
    ${staged.store("i", "value", width, True)};
}
</%def>

## Lays B out exactly as shared memory holds it: tile, slab, plane, row, swizzled chunk.
<%def name="pack(tile, b, packed, arrivals)">
<% source, gemm, width = tile.source, tile.gemm, tile.per_chunk %>
${kernel("pack", b, packed, *arrivals, items=[max([packed.size, *(one.size for one in arrivals)])], local=[256], once=True)} {
    const uint i = get_global_id(0);
% for one in arrivals:
    if (i < ${one.size}) ${one}[i] = 0;
% endfor
    if (i >= ${packed.size}) return;
    const uint row = i / ${tile.bk} % ${tile.bn}, slab = i / ${tile.bk * tile.bn * tile.planes};
    const uint panel = slab / ${tile.steps * tile.splits}, batch = panel / ${tile.tiles_across};
    const uint chunk = i % ${tile.bk} / ${width} ^ ${tile.swizzle("row")};
    const uint k = slab % ${tile.steps * tile.splits} * ${tile.bk} + chunk * ${width} + i % ${width};
    // A thread's results come in pairs 8 columns apart. This order makes ${width} of them adjacent in the output.
    const uint within = row % 8 / 2 * ${width} + row % ${4 * width} / 8 * 2 + row % 2;
    const uint n = panel % ${tile.tiles_across} * ${tile.bn} + row / ${4 * width} * ${4 * width} + within;
    const uint tap = k / ${gemm.channels}, channel = k % ${gemm.channels};
    float value = 0;
    if (n < ${gemm.n} && tap < ${gemm.taps} && channel < ${source.channels})
        value = ${b.load(source.b_index(f"tap * {source.channels} + channel", "n", "batch"))};
% if tile.split_tf32:
    if (i / ${tile.bk * tile.bn} % 2) value -= as_float(to_tf32(value));
% endif
    ${packed.store("i", "as_float(to_tf32(value))" if tile.operand == "tf32" else "value")};
}
</%def>

## The launches before the product, then its signature and the set-up for `load_slab`. The caller closes the brace.
<%def name="open_kernel(tile, stages, groups, late_size=False)">
<%
gemm, a, b = tile.gemm, plan.tensors[tile.source.a], plan.tensors[tile.source.b]
staged = a if gemm is tile.source else plan.scratch("staged", gemm.batch * gemm.pixels * gemm.channels, a.dtype)
slabs = gemm.batch * tile.tiles_across * tile.steps * tile.splits
packed = plan.packed("packed", slabs * tile.b_bytes // tile.itemsize, b.dtype)
arrivals, partial = [], []
if tile.splits > 1:
    arrivals = [plan.packed("arrivals", gemm.batch * tile.tiles, "uint32")]
    partial = [plan.scratch("partial", gemm.batch * tile.tiles * tile.splits * tile.bm * tile.bn)]
size = stages * tile.stage_bytes
if late_size:
    plan.rewrite("stages[1024]", f"stages[{size}]")
lanes = tile.lanes
rows = tile.bm * lanes // tile.threads
%>
${primitives(tile)}
% if staged is not a:
${restage(tile, a, staged)}
% endif
${pack(tile, b, packed, arrivals)}

${kernel("gemm", staged, packed, y, *arrivals, *partial, items=[tile.threads * groups, gemm.batch, tile.splits], local=[tile.threads, 1, 1])} {
    uint shared;
    asm volatile(".shared .align 1024 .b8 stages[${1024 if late_size else size}]; mov.u32 %0, stages;" : "=r"(shared));
    const uint t = get_local_id(0), lane = t % 32, warp = t / 32;
    const int batch = ${"get_group_id(1)" if gemm.batch > 1 else 0}, split = ${"get_group_id(2)" if tile.splits > 1 else 0};

    // A thread copies the same piece of every ${tile.threads // lanes}th row of A.
    const uint piece = t % ${lanes} * ${tile.copy_bytes};
    const uint a_to = ${tile.first_copy("t", "piece")};
    __global const ${staged.storage} *origin[${rows}];
    __global const uint4 *b_from;
    int top[${rows}], left[${rows}];
    uint loading = get_group_id(0), slab = 0;  // the tile and the slab that are copied next
    ${aim(tile)}
</%def>

## Points the copies at the tile `loading`. Rows past the end repeat the last one.
<%def name="aim(tile)">
<% gemm, lanes = tile.gemm, tile.lanes %>
#pragma unroll
for (int i = 0; i < ${tile.bm * lanes // tile.threads}; i++) {
    const int m = min((int)(loading / ${tile.tiles_across} * ${tile.bm} + t / ${lanes} + i * ${tile.threads // lanes}), ${gemm.m - 1});
    origin[i] = ${gemm.a if gemm is tile.source else "staged"} + (${gemm.a_start("batch")}${gemm.origin("m")});
    top[i] = ${gemm.top("m")};
    left[i] = ${gemm.left("m")};
}
b_from = (__global const uint4 *)packed + t
    + ((batch * ${tile.tiles_across} + loading % ${tile.tiles_across}) * ${tile.splits} + split) * ${tile.steps * tile.b_bytes // 16};
</%def>

## Starts copying the next slab into `stage`, and commits the copies as one group, even if there are none.
## With fewer `groups` than tiles, the copies run on into this group's next tile.
<%def name="load_slab(tile, groups, stage)">
<%
gemm, lanes = tile.gemm, tile.lanes
ragged = tile.steps * tile.splits * tile.bk != gemm.k
%>
if (${f"loading < {tile.tiles}" if groups < tile.tiles else f"slab < {tile.steps}"}) {
    const uint to = shared + ${stage} * ${tile.stage_bytes};
    const uint first = (split * ${tile.steps} + slab) * ${tile.bk}, k = first + piece / ${tile.itemsize};
% if gemm.taps > 1:
    const uint tap = ${"first" if gemm.channels % tile.bk == 0 else "k"} / ${gemm.channels};
    const int r = tap / ${gemm.cols.taps}, s = tap % ${gemm.cols.taps};
    const int offset = ${gemm.tap_offset("r", "s")} + (k - tap * ${gemm.channels});
% else:
    const int r = 0, s = 0, offset = k;
% endif
    #pragma unroll
    for (int i = 0; i < ${tile.bm * lanes // tile.threads}; i++) {
        const bool valid = ${f"k < {gemm.k} && " if ragged else ""}${gemm.inside("top[i]", "left[i]", "r", "s")};
        copy_or_zero(to + ${tile.later_copy("a_to", "i")}, origin[i] + offset, valid);
    }
    #pragma unroll
    for (int i = 0; i < ${tile.b_bytes // 16}; i += ${tile.threads})
        copy_chunk(to + ${tile.a_bytes} + (t + i) * 16, b_from + slab * ${tile.b_bytes // 16} + i);
    slab++;
% if groups < tile.tiles:
    if (slab == ${tile.steps}) {
        slab = 0;
        loading += ${groups};
        ${aim(tile)}
    }
% endif
}
asm volatile("cp.async.commit_group;" ::: "memory");
</%def>

## Writes sum[blocks][columns / 2] to the tile `own`: a warp's blocks of 16 rows, `row_step` apart, from (first_row, first_column).
<%def name="store_sums(tile, blocks, columns, first_row, row_step, first_column)">
<% gemm, width, quads = tile.gemm, tile.per_chunk, blocks * columns // 8 %>
% if tile.splits > 1:
    // Every split saves its sums. The last to arrive adds them in a fixed order, so results repeat exactly.
    const int slot = batch * ${tile.tiles} + own;
    __global float4 *saved = (__global float4 *)partial + slot * ${tile.splits * quads * tile.threads} + t;
    #pragma unroll
    for (int i = 0; i < ${quads}; i++) {
        const float *four = &sum[i / ${columns // 8}][i % ${columns // 8} * 4];
        saved[(split * ${quads} + i) * ${tile.threads}] = (float4)(four[0], four[1], four[2], four[3]);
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
    for (int other = 0; other < ${tile.splits}; other++) {
        #pragma unroll
        for (int i = 0; i < ${quads}; i++) {
            float *four = &sum[i / ${columns // 8}][i % ${columns // 8} * 4], part[4];
            asm volatile("ld.global.cg.v4.f32 {%0, %1, %2, %3}, [%4];"
                : "=f"(part[0]), "=f"(part[1]), "=f"(part[2]), "=f"(part[3]) : "l"(saved + (other * ${quads} + i) * ${tile.threads}));
            #pragma unroll
            for (int e = 0; e < 4; e++) four[e] += part[e];
        }
    }
% endif
    const int m0 = own / ${tile.tiles_across} * ${tile.bm}, n0 = own % ${tile.tiles_across} * ${tile.bn};
    #pragma unroll
    for (int i = 0; i < ${2 * blocks}; i++) {
        const int m = m0 + ${first_row} + i / 2 * ${row_step} + i % 2 * 8 + lane / 4;
        if (m >= ${gemm.m}) continue;
        #pragma unroll
        for (int j = 0; j < ${columns // (4 * width)}; j++) {
            const int n = n0 + ${first_column} + (j * 4 + lane % 4) * ${width};
            const float *pairs = &sum[i / 2][j * ${2 * width} + i % 2 * 2];
            const float${width} value = (float${width})(${", ".join(f"pairs[{e // 2 * 4 + e % 2}]" for e in range(width))});
            ${output.put(gemm, y, "value", width, "m", "n")}
        }
    }
</%def>
