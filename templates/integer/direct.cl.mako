// Integer ${problem.op}, for any groups. A work-item sums up to VEC adjacent outputs; WG is the work-group size.
<%namespace name="tile" file="lib/row_tile.mako"/>
<%
depthwise = groups == gemm.n and gemm.channels == 1
width = tile.module.vector_width(VEC, gemm.n if depthwise else gemm.n // groups)
ints, columns = vector("int", width), max(gemm.n, 1)
weights = w.load(gemm.b_index("k", "n", f"m / {max(gemm.m, 1)}"), width, aligned=True)
%>
${kernel("direct", *(tensor for tensor in inputs if tensor), y, items=[y.size // width], local=[WG])} {
    if (get_global_id(0) >= ${y.size // width}) return;
    const int to = get_global_id(0) * ${width}, m = to / ${columns}, n = to % ${columns};
    const int origin = ${gemm.origin("m")} + n / ${max(gemm.n // groups, 1)} * ${gemm.channels};
    const int top = ${gemm.top("m")}, left = ${gemm.left("m")}, x0 = ${x_zero.load(0)};
    const ${ints} w0 = ${w_zero.load("n", width, aligned=True) if w_zero else 0};
    ${ints} sum = ${bias.load("n", width, aligned=True)};
    for (int r = 0; r < ${gemm.rows.taps}; r++) {
        for (int s = 0; s < ${gemm.cols.taps}; s++) {
            if (!(${gemm.inside("top", "left", "r", "s")})) continue;
            for (int c = 0; c < ${gemm.channels}; c++) {
                const int from = origin + ${gemm.tap_offset("r", "s")} + c, k = (r * ${gemm.cols.taps} + s) * ${gemm.channels} + c;
                sum += (${x.load("from", width if depthwise else 1, aligned=True)} - x0) * (${plan.module("integer/operands.py").in_range(weights, reduced_range)} - w0);
            }
        }
    }
    ${y.store("to", f"convert_{vector(y.ctype, width)}(sum)", width, aligned=True, column="n")};
}
