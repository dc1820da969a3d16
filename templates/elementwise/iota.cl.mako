// Counts from `start` in steps of `step`. WG is the work-group size.
<% value = f"({y.ctype})({literal(start)}) + ({y.ctype})i * ({y.ctype})({literal(step)})" %>
${kernel("iota", y, items=[y.size], local=[WG], n=y.size)} {
    const int i = get_global_id(0);
    if (i < n) ${y.store("i", f"({value}) != 0" if y.dtype == "bool" else value)};
}
