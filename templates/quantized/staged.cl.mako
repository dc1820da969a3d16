// Quantised depthwise convolution for CPUs. A work-item takes a tile of pixels, VEC channels at a time. It stages the
// inputs under the tile as floats, so that each is converted once and padding needs no test afterwards. Floats multiply
// faster than 32-bit integers, and hold a sum of up to 256 such products exactly.
// SIDE: the most inputs along a side of a tile, whose stage should fit the nearest cache. CHANNELS: of a work-item.
##
## It needs a CPU, a multiplier of 1, K >= VEC and R * S <= 256.
<%namespace name="fixed" file="fixedpoint.cl.mako"/>
<%
tables = plan.module("quantized/tables.py").Tables(plan, device)
biases = [] if bias is None else [bias]
ints, floats = f"int{VEC}", f"float{VEC}"
down, across = (cdiv(axis.out, max(SIDE // axis.stride, 1)) for axis in (rows, cols))
tile_rows, tile_cols = cdiv(P, down), cdiv(Q, across)
down, across = cdiv(P, tile_rows), cdiv(Q, tile_cols)
height, width = (tile_rows - 1) * rows.stride + rows.span, (tile_cols - 1) * cols.stride + cols.span
blocks = max(K // CHANNELS, 1)
unroll = "#pragma unroll" if R * S <= 25 else ""
%>
${fixed.requantize(requant, VEC, tables=tables)}
${kernel("depthwise", x, w, *biases, *tables.buffers, y, items=[blocks * across, down, N], local=[1, 1, 1])} {
    const int block = (uint)get_global_id(0) % ${blocks}, n = get_global_id(2);
    const int q = (uint)get_global_id(0) / ${blocks} * ${tile_cols}, p = get_global_id(1) * ${tile_rows};
    const int top = p * ${rows.stride} - ${rows.before}, left = q * ${cols.stride} - ${cols.before};
    const int first_row = max(-top, 0), end_row = min(${H} - top, ${height});
    const int first_col = max(-left, 0), end_col = min(${W} - left, ${width});
    ${floats} stage[${height}][${width}];
    for (int i = 0; i < ${height}; i++) {
        const bool inside = i >= first_row && i < end_row;
        #pragma unroll 1
        for (int j = 0; j < (inside ? min(first_col, ${width}) : ${width}); j++) stage[i][j] = ${x_zero};
        #pragma unroll 1
        for (int j = max(end_col, 0); j < ${width}; j++) stage[i][j] = ${x_zero};
    }
    const int end = block == ${blocks - 1} ? ${K} : (block + 1) * ${CHANNELS};
    for (int start = block * ${CHANNELS}; start < end; start += ${VEC}) {
        const int k = min(start, ${K - VEC}); // the last vector overlaps the one before
        for (ptrdiff_t i = first_row; i < end_row; i++) {
            const ptrdiff_t row = ((n * ${H} + top + i) * ${W} + left) * ${K} + k;
            #pragma unroll 2
            for (ptrdiff_t j = first_col; j < end_col; j++) stage[i][j] = convert_${floats}(${x.load(f"row + j * {K}", VEC)});
        }
        ${floats} weights[${R * S}], total = 0;
        ${unroll}
        for (int tap = 0; tap < ${R * S}; tap++) total += weights[tap] = convert_${floats}(${w.load(f"tap * {K} + k", VEC)} - (${w_zero}));
        const ${ints} offset = ${bias.load("k", VEC) if biases else 0} - convert_${ints}(total * ${x_zero});
        for (ptrdiff_t i = 0; i < min(${tile_rows}, ${P} - p); i++) {
            const ptrdiff_t row = ((n * ${P} + p + i) * ${Q} + q) * ${K} + k;
            #pragma unroll 1
            for (ptrdiff_t j = 0; j < min(${tile_cols}, ${Q} - q); j++) {
                const ${floats} *corner = &stage[i * ${rows.stride}][j * ${cols.stride}];
                ${floats} sum = corner[0] * weights[0];
                ${unroll}
                for (int tap = 1; tap < ${R * S}; tap++) sum += corner[tap / ${S} * ${rows.dilation * width} + tap % ${S} * ${cols.dilation}] * weights[tap];
                ${y.store(f"row + j * {K}", f"requantize(offset + convert_{ints}(sum), k)", VEC)};
            }
        }
    }
}
