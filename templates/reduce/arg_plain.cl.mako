// ${problem.op}, one output for each work-item. The first of tied values wins, and a NaN never does.
// WG is the work-group size.
<% largest = problem.op == "ArgMax" %>
${kernel("position", x, y, items=[y.size], local=[WG])} {
    const uint output = get_global_id(0);
    if (output >= ${y.size}) return;
    const uint base = ${reduction.kept.offset("output")};
    ${x.ctype} best = ${plan.module("reduce/folds.py").extreme(x.ctype, x.storage, largest).identity};
    uint position = 0;
    for (uint k = 0; k < ${reduction.length}; k++) {
        const ${x.ctype} value = ${x.load(f"base + {reduction.reduced.offset('k')}")};
        if (value ${">" if largest else "<"} best) {
            best = value;
            position = k;
        }
    }
    ${y.store("output", "position")};
}
