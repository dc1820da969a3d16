// Nearest-neighbour resize. A work-item copies up to VEC channels of one output column, down ROWS rows.
// More ROWS share the column's arithmetic; fewer leave more work-items. WG is the work-group size.
<%! VIEWS = True %>\
<%namespace name="places" file="places.mako"/>
<%
bits = plan.module("movement/bits.py").Bits(y, by_value=bool(problem.views))
width = next(width for width in (16, 8, 4, 2, 1) if width <= VEC and C % width == 0)
bands = cdiv(P, ROWS)
%>
${kernel("resize", x, y, items=[Q * C // width, N * bands], local=[WG, 1])} {
    const int across = get_global_id(0) * ${width};
    if (across >= ${Q * C}) return;
    const int q = across / ${C}, n = (int)get_global_id(1) / ${bands}, first = (int)get_global_id(1) % ${bands} * ${ROWS};
    const int column = n * ${H * W * C} + ${places.nearest("q", cols)} * ${C} + across % ${C};
    for (int p = first; p < min(first + ${ROWS}, ${P}); p++) {
        const int from = column + ${places.nearest("p", rows)} * ${W * C}, to = (n * ${P} + p) * ${Q * C} + across;
        ${bits.store(y, "to", bits.load(x, "from", width), width)};
    }
}
