// Sums the rows of each segment, which is the gradient of a gather. A work-item owns up to VEC adjacent outputs
// and looks at every id, so there are no atomics and the order of the sum is fixed. WG is the work-group size.
<% width = next(width for width in (16, 8, 4, 2, 1) if width <= VEC and inner % width == 0) %>
${kernel("segment_sum", x, indices, y, items=[y.size // width], local=[WG])} {
    if (get_global_id(0) >= ${y.size // width}) return;
    const int to = get_global_id(0) * ${width}, segment = to / ${inner}, column = to % ${inner};
    ${vector(y.ctype, width)} sum = 0;
    for (int row = 0; row < ${indices.size}; row++) {
        if (${indices.load("row")} == segment) sum += ${x.load(f"row * {inner} + column", width, aligned=True)};
    }
    ${y.store("to", "sum", width, aligned=True)};
}
