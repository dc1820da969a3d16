// Transpose for CPUs: a work-item turns one ROWS x COLS block, which stays in the first-level cache meanwhile.
// ROWS is the length of the runs that are written, and COLS of those that are read.
<%
bits = plan.module("movement/bits.py").Bits(y)
across, down = swap.across, swap.down
cols, rows = (tile if is_open(loop.extent) else min(loop.extent, tile) for loop, tile in ((across, COLS), (down, ROWS)))
col_blocks, row_blocks = cdiv(across.extent, cols), cdiv(down.extent, rows)
extents = [loop.extent for loop in swap.outer]
%>
${kernel("transpose", x, y, items=[col_blocks * row_blocks * swap.matrices], local=[1])} {
    const uint block = get_global_id(0), matrix = block / ${col_blocks * row_blocks};
    const int top = block % ${row_blocks} * ${rows}, left = block / ${row_blocks} % ${col_blocks} * ${cols};
    const int from = top * ${down.read} + left + ${strided_index("matrix", extents, [loop.read for loop in swap.outer])};
    const int to = left * ${across.write} + top + ${strided_index("matrix", extents, [loop.write for loop in swap.outer])};
    const int rows = ${f"min({rows}, {down.extent} - top)" if not is_multiple(down.extent, rows) else rows};
    const int cols = ${f"min({cols}, {across.extent} - left)" if not is_multiple(across.extent, cols) else cols};
    for (int col = 0; col < cols; col++) {
        for (int row = 0; row < rows; row++) {
            ${bits.store(y, f"to + col * {across.write} + row", bits.load(x, f"from + row * {down.read} + col"))};
        }
    }
}
