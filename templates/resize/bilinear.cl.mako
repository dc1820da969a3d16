// Bilinear resize. A work-item takes up to VEC channels of one output column, down ROWS rows.
// More ROWS share the column's arithmetic; fewer leave more work-items. WG is the work-group size.
<%! VIEWS = True %>\
<%namespace name="places" file="places.mako"/>
<%
width = next(width for width in (16, 8, 4, 2, 1) if width <= VEC and C % width == 0)
values, bands = vector("float", width), cdiv(P, ROWS)

def pixel(row, col):
    loaded = x.load(f"image + {row} * {W * C} + {col} * {C}", width, aligned=True)
    return loaded if x.ctype == "float" else f"convert_{values}({loaded})"
%>
${kernel("resize", x, y, items=[Q * C // width, N * bands], local=[WG, 1])} {
    const int across = get_global_id(0) * ${width};
    if (across >= ${Q * C}) return;
    const int q = across / ${C}, n = (int)get_global_id(1) / ${bands}, first = (int)get_global_id(1) % ${bands} * ${ROWS};
    const int image = n * ${H * W * C} + across % ${C};
    ${places.neighbours("col", "q", cols)}
    for (int p = first; p < min(first + ${ROWS}, ${P}); p++) {
% if x.shape == y.shape:
        const ${values} blend = ${pixel("p", "q")};
% else:
        ${places.neighbours("row", "p", rows)}
        ${values} top = ${pixel("row0", "col0")};
        ${values} bottom = ${pixel("row1", "col0")};
        top += (${pixel("row0", "col1")} - top) * col_share;
        bottom += (${pixel("row1", "col1")} - bottom) * col_share;
        const ${values} blend = top + (bottom - top) * row_share;
% endif
        ${y.store(f"(n * {P} + p) * {Q * C} + across", "blend", width, aligned=True)};
    }
}
