// Transposes every input straight into its columns of the output. One work-item an element; WG is the work-group size.
${kernel("transpose_concat", *x, y, items=[y.size], local=[WG])} {
    const int i = get_global_id(0);
    if (i >= ${y.size}) return;
    const int row = i / ${y.shape[1]}, column = i % ${y.shape[1]};
<% start = 0 %>
% for part in [part for part in x if part.size]:
<% width = part.size // rows %>
    if (column < ${start + width}) {
        const int at = row * ${width} + column - ${start};
        ${y.store("i", part.load(strided_index("at", [part.shape[axis] for axis in perm], [part.strides[axis] for axis in perm])))};
        return;
    }
<% start += width %>
% endfor
}
