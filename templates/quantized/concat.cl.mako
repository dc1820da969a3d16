// Quantised ConcatV2, one work-item an output element. An input on another scale goes through a table.
// WG is the work-group size.
<%namespace name="fixed" file="fixedpoint.cl.mako"/>
% for index, table in enumerate(tables):
${fixed.table(y.storage, f"rescaled{index}", table) if table else ""}
% endfor
${kernel("concat", *x, y, items=[y.size], local=[WG])} {
    const int i = get_global_id(0);
    if (i >= ${y.size}) return;
    const int outer = i / ${sum(runs)}, inner = i % ${sum(runs)};
% for index, part in enumerate(x):
<% value = f"{part.ptr}[outer * {runs[index]} + inner - {sum(runs[:index])}]" %>\
    ${"else " if index else ""}if (inner < ${sum(runs[: index + 1])}) ${y.ptr}[i] = ${f"rescaled{index}[{value} + {-lowest}]" if tables[index] else value};
% endfor
}
