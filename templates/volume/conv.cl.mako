// Direct 3-D convolution. A work-item sums ROWS pixels by up to NV vectors of VEC filters, all of one group.
// WG is the work-group size.
<%namespace name="tile" file="lib/row_tile.mako"/>
<%namespace name="walk" file="walk.mako"/>
<%
width, vectors = tile.module.shape(VEC, NV, K // groups)
across, pixels = K // (width * vectors), y.size // K
%>
${kernel("conv3d", x, w, y, items=[cdiv(pixels, ROWS) * across], local=[WG])} {
    const int first = get_global_id(0) / ${across} * ${ROWS}, column = get_global_id(0) % ${across} * ${width * vectors};
    if (first >= ${pixels}) return;
    const int channel = column / ${K // groups} * ${depth};
    ${tile.declare("sums", ROWS, vectors, width)}
    for (int tap = 0; tap < ${prod(w.shape[:3])}; tap++) {
% for i in range(ROWS):
        ${walk.locate(f"min(first + {i}, {pixels - 1})", i)}
% endfor
        ${tile.accumulate(
            "sums", ROWS, vectors, width, depth,
            lambda i: f"inside{i} ? {x.load(f'from{i} + channel + k')} : 0.0f",
            lambda j: w.load(f"(tap * {depth} + k) * {K} + column + {j * width}", width, aligned=True),
        )}
    }
    ${tile.store(y, ROWS, vectors, width, "sums[i][j]")}
}
