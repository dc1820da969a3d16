// Winograd convolution for GPUs: transform the input tiles, multiply each point's matrix by the transformed
// filter, and transform back.
// TILE: outputs along a tile's side. 4 takes a quarter of the multiplications and 2 four ninths, but 2 wastes less
// at the edges of a small image and has the smaller filter. WG: the transforms' work-group size.
// The rest are the tunables of gemm/tiled.cl.mako.
<%namespace name="winograd" file="lib/winograd.mako"/>
<%namespace name="tiled" file="lib/gemm_tiled.mako"/>
<%
points, tiles = (TILE + 2) ** 2, N * cdiv(P, TILE) * cdiv(Q, TILE)
width = 2 if C % 2 == K % 2 == 0 else 1
packed = plan.packed("packed", points * C * K)
spread, products = plan.scratch("spread", points * tiles * C), plan.scratch("products", points * tiles * K)
pointwise = plan.module("gemm/view.py").Gemm.of_matrices(tiles, K, C, False, False, points)

%>
${winograd.transforms(TILE, vector("float", width))}
${winograd.pack(TILE, packed, K, f"(point * {C} + c) * {K} + k")}

${kernel("spread_input", x, spread, items=[tiles * C // width], local=[WG])} {
    const uint first = get_global_id(0) * ${width}, tile = first / ${C}, c = first % ${C};
    if (tile >= ${tiles}) return;
    ${winograd.locate(TILE)}
    ${winograd.read_tile(TILE, width)}
    #pragma unroll
    for (int point = 0; point < ${points}; point++) ${spread.store(f"point * {tiles * C} + first", "d[point]", width, True)};
}

${tiled.product("multiply", pointwise, spread, packed, products, BM, BN, BK, TM, TN)}

${kernel("gather_output", products, y, items=[tiles * K // width], local=[WG])} {
    const uint first = get_global_id(0) * ${width}, tile = first / ${K}, k = first % ${K};
    if (tile >= ${tiles}) return;
    ${winograd.locate(TILE)}
    ${winograd.write_tile(TILE, width, products.load(f"point * {tiles * K} + first", width, True))}
}
