// Winograd convolution for CPUs. A work-item takes some tiles through both transforms and the products between
// them, so that nothing leaves its core's cache.
// TILE: outputs along a tile's side. 4 takes a quarter of the multiplications and 2 four ninths, but 2 wastes less
// at the edges of a small image and has the smaller filter. The rest are the tunables of gemm/blocked.cl.mako;
// tasks that split the filters (NB) each transform the input again.
<%! VIEWS = True %>\
<%namespace name="winograd" file="lib/winograd.mako"/>
<%namespace name="cpu" file="lib/gemm_cpu.mako"/>
<%
width = next(size for size in (16, 8, 4) if size <= max(device.vector_width, 4))
vec, NR = vector("float", width), NV * width
pointwise = plan.module("conv/winograd.py").pointwise(gemm, TILE)
points, tiles = pointwise.batch, pointwise.m
groups_of_tiles, panels = cdiv(tiles, MR), cdiv(K, NR)
down, across = cdiv(groups_of_tiles, MB), cdiv(panels, NB)
most_tiles = (MB if is_open(tiles) else cdiv(groups_of_tiles, down)) * MR
streams = min(AHEAD * cdiv(NR * MR, 4 * most_tiles), NR // 4)
packed = plan.packed("packed", panels * points * C * NR)
%>
${cpu.define_fetch()}
${winograd.transforms(TILE, vec)}
${cpu.tile_product("multiply", MR, NV, width, "", C + 16, streams)}
${winograd.pack(TILE, packed, panels * NR, f"((k / {NR} * {points} + point) * {C} + c) * {NR} + k % {NR}")}

${kernel("conv", x, packed, y, items=[down, across], local=[1, 1])} {
    const long task_row = get_global_id(0), task_column = get_global_id(1);
    const int first = task_row * ${groups_of_tiles} / ${down} * ${MR};
    const int count = (task_row + 1) * ${groups_of_tiles} / ${down} * ${MR} - first;
    // Rows are a cache line longer than they need be, and so are planes, to spread them over the cache's sets.
    ${vec} spread[${points}][${most_tiles * (C + 16) // width // 2 * 2 + 1}], products[${points}][${most_tiles * NV // 2 * 2 + 1}];
    for (int i = 0; i < count; i++) {
        const uint tile = min(first + i, ${tiles - 1});
        ${winograd.locate(TILE)}
        #pragma unroll 1
        for (int c = 0; c < ${C}; c += ${width}) {
            ${winograd.read_tile(TILE, width)}
            #pragma unroll
            for (int point = 0; point < ${points}; point++) spread[point][i * ${(C + 16) // width} + c / ${width}] = d[point];
        }
    }
    for (int p = task_column * ${panels} / ${across}; p < (task_column + 1) * ${panels} / ${across}; p++) {
        #pragma unroll 1
        for (int point = 0; point < ${points}; point++) {
            __global const float *panel = ${packed} + (p * ${points} + point) * ${C * NR};
            #pragma unroll 1
            for (int i = 0; i < count; i += ${MR}) {
                multiply(products[point] + i * ${NV}, true, (const float *)spread[point] + i * ${C + 16},
                    (__global const ${vec} *)panel, ${C}, panel + (${NR} + min(i / ${MR} * ${4 * streams}, ${NR - 4 * streams})) * ${C});
            }
        }
        for (int own = 0; own < min(count, ${tiles} - first); own++) {
            const uint tile = first + own;
            ${winograd.locate(TILE)}
            #pragma unroll 1
            for (int v = 0; v < ${NV}; v++) {
                const int k = p * ${NR} + v * ${width};
                ${winograd.write_tile(TILE, width, f"products[point][own * {NV} + v]")}
            }
        }
    }
}
