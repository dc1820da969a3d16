// ${problem.op}, one output for each work-item.
${kernel("reduce", x, y, items=[y.size], local=[WG])} {
    const uint index = get_global_id(0);
    if (index >= ${y.size}) return;
    ${x.ctype} total = ${0 if problem.op == "Mean" else "-INFINITY"};
    int best = 0;
    for (uint k = 0; k < ${reduction.length}; k++) {
        const ${x.ctype} value = ${x.load(f"{reduction.kept.offset('index')} + {reduction.reduced.offset('k')}")};
        ${"total += value;" if problem.op == "Mean" else "if (value > total) total = value, best = k;"}
    }
    ${y.store("index", f"total / {reduction.length}" if problem.op == "Mean" else "best")};
}
