## How the mma.sync and wgmma products fill shared memory. `tile` is a TensorCoreTile from gemm/tensor_cores.py,
## which draws a stage, and `buffers` are its ProductBuffers.
<%namespace name="ptx" file="gemm_ptx.mako"/>

## All that comes before the product's kernel: the launches that lay out A and B, and the functions that load them.
## Those launches have a work-group size that no product has, since a product's is what a rewrite of its PTX looks for.
<%def name="prepare(tile, buffers)">
${ptx.define_copies(tile.copy_bytes)}
${ptx.define_to_tf32() if tile.operand == "tf32" else ""}
% if buffers.staged is not buffers.a:
${restage(tile, buffers.a, buffers.staged)}
% endif
${pack(tile, buffers.b, buffers.panels, buffers.arrivals)}
${define_loader(tile, buffers.staged.storage)}
</%def>

## The product's launch: `groups` work-groups for each batch and split.
<%def name="signature(tile, buffers, groups, y, threads)">\
${kernel("gemm", buffers.staged, buffers.panels, y, *buffers.arrivals, *buffers.partial, items=[threads * groups, tile.gemm.batch, tile.splits], local=[threads, 1, 1])}\
</%def>

## Copies A to dense, zero-padded pixels.
<%def name="restage(tile, a, staged)">
<%
source, gemm, width = tile.source, tile.gemm, tile.copy_bytes // tile.itemsize
plane = gemm.rows.size * gemm.cols.size
%>
${kernel("restage", a, staged, items=[staged.size // width], local=[192])} {
    const uint i = get_global_id(0) * ${width};
    if (i >= ${staged.size}) return;
    const int channel = i % ${gemm.channels}, pixel = i / ${gemm.channels} % ${gemm.pixels};
    const int batch = i / ${gemm.channels * gemm.pixels}, from = ${source.a_start("batch")}${source.pixel(f"pixel / {plane}", "0", f"pixel % {plane}") if source.image_stride else f"pixel * {source.pixel_stride}"};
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
${kernel("pack_panels", b, packed, *arrivals, items=[max([items, *(one.size for one in arrivals)])], local=[192], once=True)} {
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

<%def name="define_loader(tile, storage)">
<%
gemm, lanes, rows, apart = tile.gemm, tile.lanes, tile.rows_copied, tile.copiers // tile.lanes
ragged, bits = tile.steps * tile.splits * tile.bk != gemm.k, "uint" if tile.itemsize == 4 else "ushort"
%>
#define OWN_BATCH ${"(int)get_group_id(1)" if gemm.batch > 1 else 0}
#define OWN_SPLIT ${"(int)get_group_id(2)" if tile.splits > 1 else 0}

// A thread copies the same piece of every ${apart}th row of A.
typedef struct {
    __global const ${storage} *origin[${rows}];  // of each row: the pixel under its first tap
    int top[${rows}], left[${rows}];  // and where that is in its image
    int rows_left;  // of A, from its first
    __global const uint4 *panel;  // the tile's slabs of B
} Loader;

static inline __global const uint4 *panel_of(uint tile, __global const void *panels) {
    const uint panel = (OWN_BATCH * ${tile.tiles_across} + ${tile.column_of("tile")}) * ${tile.splits} + OWN_SPLIT;
    return (__global const uint4 *)panels + panel * ${tile.steps * tile.b_bytes // 16};
}

// Points the loader at a tile.
static inline __attribute__((always_inline)) void aim(Loader *loader, uint tile, __global const ${storage} *a, __global const void *panels) {
    const int first = ${tile.row_of("tile")} * ${tile.bm} + (uint)get_local_id(0) % ${tile.copiers} / ${lanes};
    loader->rows_left = ${gemm.m} - first;
    #pragma unroll
    for (int i = 0; i < ${rows}; i++) {
        const int m = first + i * ${apart};
        loader->origin[i] = a + (${gemm.a_start("OWN_BATCH")}${gemm.origin("first" if gemm.dense else f"min(m, {gemm.m - 1})")})${f" + i * {apart * gemm.pixel_stride}L" if gemm.dense else ""};
        loader->top[i] = ${gemm.top("m")};
        loader->left[i] = ${gemm.left("m")};
    }
    loader->panel = panel_of(tile, panels);
}

// ${"Copies" if tile.gathers else "Starts copying"} a slab of the tile's rows of A to `stage`.
static inline __attribute__((always_inline)) void copy_rows(const Loader *loader, uint slab, uint stage) {
    const uint t = (uint)get_local_id(0) % ${tile.copiers}, piece = t % ${lanes} * ${tile.copy_bytes}, first_place = ${tile.first_copy("t", "piece")};
    const uint first = (OWN_SPLIT * ${tile.steps} + slab) * ${tile.bk}, k = first + piece / ${tile.itemsize};
% if tile.gathers:
    uint words[${rows}][4] = {0};
    #pragma unroll
    for (int i = 0; i < ${rows}; i++) {
        __global const ${bits} *row = (__global const ${bits} *)loader->origin[i];
        #pragma unroll
        for (int e = 0; e < ${tile.per_chunk}; e++) {
            const uint element = i * ${apart} < loader->rows_left && k + e < ${gemm.k} ? row[(k + e) * ${gemm.channel_stride}] : 0;
            words[i][e * ${tile.itemsize} / 4] |= element << e * ${tile.itemsize} % 4 * 8;
        }
    }
    #pragma unroll
    for (int i = 0; i < ${rows}; i++) {
        asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" :: "r"(stage + ${tile.later_copy("first_place", "i")}),
            "r"(words[i][0]), "r"(words[i][1]), "r"(words[i][2]), "r"(words[i][3]) : "memory");
    }
% else:
% if gemm.taps > 1:
    const uint tap = ${"first" if gemm.channels % tile.bk == 0 else "k"} / ${gemm.channels};
    const int r = tap / ${gemm.cols.taps}, s = tap % ${gemm.cols.taps};
    const int offset = ${gemm.tap_offset("r", "s")} + (k - tap * ${gemm.channels});
% else:
    const int r = 0, s = 0, offset = k;
% endif
    #pragma unroll
    for (int i = 0; i < ${rows}; i++) {
% if gemm.m % tile.bm:
        // Were rows past the end to repeat the last, every tile would queue for the same cache line.
        if (i * ${apart} >= loader->rows_left) continue;
% endif
        const bool valid = ${f"k < {gemm.k} && " if ragged else ""}${gemm.inside("loader->top[i]", "loader->left[i]", "r", "s")};
        copy_or_zero(stage + ${tile.later_copy("first_place", "i")}, loader->origin[i] + offset, valid);
    }
% endif
}
</%def>
