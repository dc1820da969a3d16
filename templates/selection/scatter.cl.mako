// Scatter without atomics. The rows are cut into at most PARTS ranges. A work-item owns up to VEC columns of one
// range: it copies them, then reads every index and applies those that are its own, so the order is fixed.
// WG is the work-group size.
<%
width = next(width for width in (16, 8, 4, 2, 1) if width <= VEC and inner % width == 0)
across, share = max(inner // width, 1), max(cdiv(extent, PARTS), 1)
items = cdiv(extent, share) * (inner // width)
# Sums and products of 16-bit floats are kept in float32 until they are whole.
totals = plan.scratch("totals", max(y.size, 1)) if rounds and y.itemsize == 2 else y
keeps_nan = " || isnan(old)" if y.ctype == "float" else ""
result = {
    "replace": "update",
    "add": "old + update",
    "mul": "old * update",
    "min": f"old < update{keeps_nan} ? old : update",
    "max": f"old > update{keeps_nan} ? old : update",
}[reduction]
%>
${kernel("scatter", x, indices, updates, totals, y, items=[items], local=[WG])} {
    if (get_global_id(0) >= ${items}) return;
    const int column = get_global_id(0) % ${across} * ${width};
    const int first = get_global_id(0) / ${across} * ${share}, end = min(first + ${share}, ${extent});
    for (int at = first * ${inner} + column; at < end * ${inner}; at += ${inner}) {
        ${totals.store("at", x.load("at", width, aligned=True), width, aligned=True)};
    }
    for (int i = 0; i < ${indices.size}; i++) {
        const ${indices.ctype} row = ${indices.load("i")};
        if (row < first || row >= end) continue;
        const int at = (int)row * ${inner} + column;
        const ${vector(y.ctype, width)} old = ${totals.load("at", width, aligned=True)};
        const ${vector(y.ctype, width)} update = ${updates.load(f"i * {inner} + column", width, aligned=True)};
        ${totals.store("at", f"({result})", width, aligned=True)};
    }
% if totals is not y:
    for (int at = first * ${inner} + column; at < end * ${inner}; at += ${inner}) {
        ${y.store("at", totals.load("at", width, aligned=True), width, aligned=True)};
    }
% endif
}
