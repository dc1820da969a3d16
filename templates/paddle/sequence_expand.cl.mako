// Repeats each sequence's row. A work-item copies up to VEC elements; WG is the work-group size.
<%namespace name="tile" file="lib/row_tile.mako"/>
<%namespace name="sequences" file="sequences.mako"/>
<%
columns = max(y.shape[1], 1)
width, owners = tile.module.vector_width(VEC, columns), plan.scratch("owners", max(rows, 1), "int32")
%>
${sequences.find_owners(owners, rows)}

${kernel("sequence_expand", x, owners, y, items=[y.size // width], local=[WG])} {
    if (get_global_id(0) >= ${y.size // width}) return;
    const int to = get_global_id(0) * ${width}, column = to % ${columns};
    ${y.store("to", x.load(f"owners[to / {columns}] * {columns} + column", width, aligned=True), width, aligned=True, column="column")};
}
