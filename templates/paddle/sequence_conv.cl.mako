// Convolution along the rows of a batch of sequences. A work-item sums ROWS rows by up to NV vectors of VEC filters.
// WG is the work-group size.
<%namespace name="tile" file="lib/row_tile.mako"/>
<%namespace name="sequences" file="sequences.mako"/>
<%
rows, filters = y.shape
width, vectors = tile.module.shape(VEC, NV, filters)
across, owners = filters // (width * vectors), plan.scratch("owners", max(rows, 1), "int32")
%>
${sequences.find_owners(owners, rows)}

${kernel("sequence_conv", x, w, owners, y, items=[cdiv(rows, ROWS) * across], local=[WG])} {
    const int first = get_global_id(0) / ${max(across, 1)} * ${ROWS};
    const int column = get_global_id(0) % ${max(across, 1)} * ${width * vectors};
    if (first >= ${rows}) return;
    ${tile.declare("sums", ROWS, vectors, width)}
    for (int tap = 0; tap < ${context_length}; tap++) {
% for i in range(ROWS):
        const int row${i} = min(first + ${i}, ${rows - 1}), read${i} = row${i} + tap + ${context_start};
        const int from${i} = clamp(read${i}, 0, ${max(rows - 1, 0)});
        const bool inside${i} = from${i} == read${i} && owners[from${i}] == owners[row${i}];
% endfor
        ${tile.accumulate(
            "sums", ROWS, vectors, width, M,
            lambda i: f"inside{i} ? {x.load(f'from{i} * {M} + k')} : 0.0f",
            lambda j: w.load(f"(tap * {M} + k) * {filters} + column + {j * width}", width, aligned=True),
        )}
    }
    ${tile.store(y, ROWS, vectors, width, "sums[i][j]")}
}
