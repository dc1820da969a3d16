// Copies rows of a table. A work-item takes up to VEC elements; WG is the work-group size.
<%! VIEWS = True %>\
<% width = common_factor(VEC, length) %>
${kernel("look_up", x, indices, y, items=[y.size // width], local=[WG])} {
    if (get_global_id(0) >= ${y.size // width}) return;
    const uint to = get_global_id(0) * ${width};
    const ${indices.ctype} index = ${indices.load(f"to / {length}")};
    const int row = index < 0 ? index + ${entries} : index;
    ${vector("float", width)} value = 0;
    if (index >= -${entries} && index < ${entries}) value = ${x.load(f"row * {length} + to % {length}", width, True)};
    ${y.store("to", "value", width, True)};
}
