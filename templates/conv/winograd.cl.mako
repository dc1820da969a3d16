// Winograd convolution for GPUs: transform the input tiles, multiply each point's matrix by the transformed
// filter, and transform back.
// TILE: outputs along a tile's side. 4 takes a quarter of the multiplications and 2 four ninths, but 2 wastes less
// at the edges of a small image and has the smaller filter. WG: the transforms' work-group size.
// The rest are the tunables of gemm/tiled.cl.mako.
<%! VIEWS = True %>\
<%namespace name="winograd" file="lib/winograd.mako"/>
<%namespace name="tiled" file="lib/gemm_tiled.mako"/>
<% pointwise = plan.module("conv/winograd.py").pointwise(gemm, TILE) %>
<%winograd:around m="${TILE}" pointwise="${pointwise}" WG="${WG}" args="spread, filters, products">
${tiled.product("multiply", pointwise, spread, filters, products, BM, BN, BK, TM, TN)}
</%winograd:around>
