// Quantised ${problem.op}, read from a table of the result for each stored value. WG is the work-group size.
<%namespace name="fixed" file="fixedpoint.cl.mako"/>
${fixed.table(y.storage, "results", results)}
${kernel("look_up", x, y, items=[y.size], local=[WG], n=y.size)} {
    const int i = get_global_id(0);
    if (i < n) ${y.ptr}[i] = results[${x.load("i")} + ${-lowest}];
}
