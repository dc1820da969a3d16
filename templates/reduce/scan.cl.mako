// ${problem.op}: each work-item walks the whole axis, for a vector of VEC neighbouring lines. WG is the work-group size.
<%
fold = plan.module("reduce/folds.py").of_op("Prod" if problem.op == "Cumprod" else "Sum", x.ctype, x.storage)
width = common_factor(VEC, inner)
values, lines = vector(x.ctype, width), y.size // length
%>
${kernel("scan", x, y, items=[lines // width], local=[WG])} {
    const uint line = get_global_id(0) * ${width};
    if (line >= ${lines}) return;
    const uint base = line / ${inner} * ${length * inner} + line % ${inner};
    ${values} running = ${fold.identity};
    for (uint k = 0; k < ${length}; k++) {
        const uint index = base + ${f"({length - 1} - k)" if reverse else "k"} * ${inner};
        const ${values} next = ${fold.combine("running", x.load("index", width, aligned=True))};
        ${y.store("index", "running" if exclusive else "next", width, aligned=True)};
        running = next;
    }
}
