// The positions of the elements that are not zero. The tensor is cut into at most STRIPS strips, a work-item each.
// One launch counts them in each strip, and the next writes each strip's after those before it.
// WG is the work-group size.
<%
strip = max(cdiv(x.size, STRIPS), 16)
strips = max(cdiv(x.size, strip), 1)
counts = plan.scratch("counts", strips, "int32")
# A float is tested by its bits, since a device may take a subnormal for zero.
found = f"(as_int({x.load('i')}) & INT_MAX) != 0" if x.ctype == "float" else f"{x.load('i')} != 0"
%>
${kernel("count_strips", x, counts, items=[strips], local=[WG])} {
    const int strip = get_global_id(0);
    if (strip >= ${strips}) return;
    int total = 0;
    for (int i = strip * ${strip}; i < min((strip + 1) * ${strip}, ${x.size}); i++) total += ${found};
    counts[strip] = total;
}

${kernel("write_positions", x, counts, y, count, items=[strips], local=[WG])} {
    const int strip = get_global_id(0);
    if (strip >= ${strips}) return;
    int next = 0, total = 0;
    for (int other = 0; other < ${strips}; other++) {
        if (other == strip) next = total;
        total += counts[other];
    }
    for (int i = strip * ${strip}; i < min((strip + 1) * ${strip}, ${x.size}); i++) {
        if (${found}) {
            ${y.store("next", "i")};
            next++;
        }
        if (i >= total) ${y.store("i", "-1")};
    }
    if (strip == 0) ${count.store(0, "total")};
}
