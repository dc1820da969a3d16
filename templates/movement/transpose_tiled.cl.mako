// Transpose through local memory, so that a GPU both reads and writes whole cache lines.
// A work-group of WG items turns one tile of about TILE x TILE elements; a narrow matrix gets a longer tile.
// BYTES caps the vectors in which global memory is read and written.
<%
bits = plan.module("movement/bits.py").Bits(y)
across, down, (move,) = swap.across, swap.down, moves
load_width = move.width(bits.lanes(BYTES), across, "read")
store_width = move.width(bits.lanes(BYTES), down, "write")
up_to = lambda loop, tile: tile if is_open(loop.extent) else min(loop.extent, tile)
cols, rows = up_to(across, TILE), up_to(down, TILE)
cols, rows = up_to(across, TILE * (TILE // rows)), up_to(down, TILE * (TILE // cols))
pitch = cols | 1  # odd, so that a column's elements are in different banks
col_tiles, row_tiles = cdiv(across.extent, cols), cdiv(down.extent, rows)
extents = [loop.extent for loop in swap.outer]
loads, stores = rows * cols // load_width, rows * cols // store_width
inside = f"left + col < {across.extent} && top + row < {down.extent}"
%>
${kernel("transpose", x, y, items=[WG * col_tiles * row_tiles * swap.matrices], local=[WG])} {
    __local ${bits.type()} tile[${rows * pitch}];
    const uint group = get_group_id(0), matrix = group / ${col_tiles * row_tiles};
    const int left = group % ${col_tiles} * ${cols}, top = group / ${col_tiles} % ${row_tiles} * ${rows};
    const int from = top * ${down.read} + left + ${strided_index("matrix", extents, [loop.read for loop in swap.outer])};
    const int to = left * ${across.write} + top + ${strided_index("matrix", extents, [loop.write for loop in swap.outer])};
    #pragma unroll
    for (int turn = 0; turn < ${cdiv(loads, WG)}; turn++) {
        const uint i = turn * ${WG} + get_local_id(0);
        const int row = i / ${cols // load_width}, col = i % ${cols // load_width} * ${load_width};
        if (i < ${loads} && ${inside}) {
            const ${bits.type(load_width)} run = ${bits.load(x, f"from + row * {down.read} + col", load_width)};
% for index in range(load_width):
            tile[row * ${pitch} + col + ${index}] = ${lane("run", index, load_width)};
% endfor
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    #pragma unroll
    for (int turn = 0; turn < ${cdiv(stores, WG)}; turn++) {
        const uint i = turn * ${WG} + get_local_id(0);
        const int col = i / ${rows // store_width}, row = i % ${rows // store_width} * ${store_width};
        if (i < ${stores} && ${inside}) {
            ${bits.type(store_width)} run;
% for index in range(store_width):
            ${lane("run", index, store_width)} = tile[(row + ${index}) * ${pitch} + col];
% endfor
            ${bits.store(y, f"to + col * {across.write} + row", "run", store_width)};
        }
    }
}
