## How the mma.sync and wgmma kernels fill shared memory. `tile` is a Layout from gemm/tensor_cores.py.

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

## Lays B out exactly as shared memory holds it: tile, slab, plane, row, swizzled chunk. A work-item moves one chunk.
<%def name="pack(tile, b, packed, arrivals)">
<%
source, gemm, width = tile.source, tile.gemm, tile.per_chunk
chunks, items = tile.bk // width, packed.size // (width * tile.planes)
# B that is not constant is packed on every call, so neighbours read neighbours, and write at least 32 bytes together.
along = chunks if source.b_strides[0] == 1 else 2
%>
${kernel("pack_panels", b, packed, *arrivals, items=[max([items, *(one.size for one in arrivals)])], local=[256], once=True)} {
    const uint i = get_global_id(0);
% for one in arrivals:
    if (i < ${one.size}) ${one}[i] = 0;
% endfor
    if (i >= ${items}) return;
    const uint row = i / ${along} % ${tile.bn}, slab = i / ${chunks * tile.bn};
    const uint chunk = i / ${along * tile.bn} % ${chunks // along} * ${along} + i % ${along};
    const uint panel = slab / ${tile.steps * tile.splits}, batch = panel / ${tile.tiles_across};
    // A thread's results come in pairs 8 columns apart. This order makes ${width} of them adjacent in the output.
    const uint within = row % 8 / 2 * ${width} + row % ${4 * width} / 8 * 2 + row % 2;
    const uint n = panel % ${tile.tiles_across} * ${tile.bn} + row / ${4 * width} * ${4 * width} + within;
    float parts[${tile.planes}][${width}];
    #pragma unroll
    for (int e = 0; e < ${width}; e++) {
        const uint k = slab % ${tile.steps * tile.splits} * ${tile.bk} + chunk * ${width} + e;
        const uint tap = k / ${gemm.channels}, channel = k % ${gemm.channels};
        const bool valid = n < ${gemm.n} && tap < ${gemm.taps} && channel < ${source.channels};
        const float loaded = ${b.load(f'valid ? {source.b_index(f"tap * {source.channels} + channel", "n", "batch")} : 0')};
        const float value = valid ? loaded : 0;
        parts[0][e] = ${"as_float(to_tf32(value))" if tile.operand == "tf32" else "value"};
% if tile.split_tf32:
        parts[1][e] = as_float(to_tf32(value - parts[0][e]));
% endif
    }
    const uint to = (slab * ${tile.planes * tile.bn} + row) * ${tile.bk} + (chunk ^ ${tile.swizzle("row")}) * ${width};
% for plane in range(tile.planes):
    ${packed.store(f"to + {plane * tile.bn * tile.bk}", f"(float{width})({', '.join(f'parts[{plane}][{e}]' for e in range(width))})", width, True)};
% endfor
}
</%def>

## The launches before the product, then its signature and the set-up for `load_slab`. The caller closes the brace.
<%def name="open_kernel(tile, a, b, y, stages, groups, late_size=False)">
<%
gemm = tile.gemm
staged = a if gemm is tile.source else plan.scratch("staged", gemm.batch * gemm.pixels * gemm.channels, a.dtype)
slabs = gemm.batch * tile.tiles_across * tile.steps * tile.splits
packed = plan.packed("panels", slabs * tile.b_bytes // tile.itemsize, b.dtype)
arrivals, partial = [], []
if tile.splits > 1:
    arrivals = [plan.packed("arrivals", gemm.batch * tile.tiles, "uint32")]
    partial = [plan.scratch("partial", gemm.batch * tile.tiles * tile.splits * tile.bm * tile.bn)]
size = stages * tile.stage_bytes
if late_size:
    plan.rewrite("stages[1024]", f"stages[{size}]")
lanes, rows = tile.lanes, tile.rows_copied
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
for (int i = 0; i < ${tile.rows_copied}; i++) {
    const int m = min((int)(loading / ${tile.tiles_across} * ${tile.bm} + t / ${lanes} + i * ${tile.threads // lanes}), ${gemm.m - 1});
    origin[i] = ${gemm.a if gemm is tile.source else "staged"} + (${gemm.a_start("batch")}${gemm.origin("m")});
    top[i] = ${gemm.top("m")};
    left[i] = ${gemm.left("m")};
}
b_from = (__global const uint4 *)panels + t
    + ((batch * ${tile.tiles_across} + loading % ${tile.tiles_across}) * ${tile.splits} + split) * ${tile.steps * tile.b_bytes // 16};
</%def>

## Starts copying the next slab into `stage`, and commits the copies as one group, even if there are none.
## With fewer `groups` than tiles, the copies run on into this group's next tile.
<%def name="load_slab(tile, groups, stage)">
<%
gemm = tile.gemm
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
    for (int i = 0; i < ${tile.rows_copied}; i++) {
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
