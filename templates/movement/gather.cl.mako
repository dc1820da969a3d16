// Gather: a work-item copies one vector of a slice, at most BYTES long. WG is the work-group size.
// An index outside the axis gives zeros.
<%
bits = plan.module("movement/bits.py").Bits(y)
width = common_factor(bits.lanes(BYTES), inner)
%>
${kernel("gather", x, indices, y, items=[y.size // width], local=[WG])} {
    if (get_global_id(0) >= ${y.size // width}) return;
    const uint to = get_global_id(0) * ${width};
    const uint pick = to / ${inner} % ${picks}, table = to / ${inner * picks};
    const ${indices.ctype} index = ${indices.load(f"table / {outer} * {picks} + pick")};
    ${bits.type(width)} moved = 0;
    if (index >= 0 && index < ${extent}) {
        moved = ${bits.load(x, f"(table * {extent} + (uint)index) * {inner} + to % {inner}", width)};
    }
    ${bits.store(y, "to", "moved", width)};
}
