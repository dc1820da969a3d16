// Matrix product, one work-item an output element. WG is the work-group size.
<%! VIEWS = True %>\
${kernel("matmul", a, b, y, items=[y.size], local=[WG])} {
    const int i = get_global_id(0);
    if (i >= ${y.size}) return;
    const int m = i / ${N}, n = i % ${N};
    ${y.ctype} sum = 0;
    for (int k = 0; k < ${K}; k++) {
        sum += ${a.load(f"k * {M} + m" if transpose_a else f"m * {K} + k")}
            * ${b.load(f"n * {K} + k" if transpose_b else f"k * {N} + n")};
    }
    ${y.store("i", "sum", column="n")};
}
