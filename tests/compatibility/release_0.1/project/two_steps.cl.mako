<% squares = plan.scratch("squares", x.size) %>
${kernel("square", x, squares, items=[cdiv(x.size, 2)], local=[WG], count=x.size)} {
    const int i = 2 * get_global_id(0);
    if (i + 1 < count) {
        const ${vector(x.ctype, 2)} v = ${x.load("i", 2)};
        ${squares.store("i", f"{lane('v', 0, 2)} * {lane('v', 0, 2)}")};
        ${squares.ptr}[i + 1] = ${lane("v", 1, 2)} * ${lane("v", 1, 2)};
    } else if (i < count) {
        const float v = ${x.load_broadcast("i", x.shape)};
        ${squares.store("i", "v * v")};
    }
}

${kernel("add_up", squares, y, items=[round_up(prod(y.shape), WG)], local=[WG])} {
    const int row = get_global_id(0);
    if (row >= ${y.size}) return;
    float sum = 0;
    for (int k = 0; k < ${length}; k++) sum += ${squares.load(f"{strided_index('row', y.shape, [length])} + k")};
    ${y.store("row", f"{literal(gain)} * sum", column="row")};
}
