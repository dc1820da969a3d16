## The launches that fill the buffers of operands.py's Operands, `held`.
<%def name="prepare(held)">
<%
group = min(64, device.max_work_group)
depth, given = held.steps * held.per_word, [tensor for tensor in (w, bias, w_zero) if tensor]
run = min(gemm.run, 16 if device.kind == "cpu" else 4)
terms, in_range = vector(held.x_type, run), plan.module("integer/operands.py").in_range
%>
${kernel("pack", *given, held.columns, *held.terms, items=[held.terms[0].size], local=[group], once=True)} {
    const int n = get_global_id(0);
    if (n >= ${held.terms[0].size}) return;
    const int batch = n / ${held.padded_n}, column = min(n % ${held.padded_n}, ${gemm.n - 1});
    const int w0 = ${w_zero.load("column") if w_zero else 0} + ${held.w_shift};
    int total = 0;
    for (int step = 0; step < ${held.steps}; step++) {
        ${held.w_type} word[${held.per_word}];
        for (int i = 0; i < ${held.per_word}; i++) {
            const int k = step * ${held.per_word} + i;
            word[i] = k < ${gemm.k} ? ${in_range(w.load(gemm.b_index("k", "column", "batch")), reduced_range)} + ${held.w_shift} : 0;
            total += word[i];
        }
        columns[(n / ${held.panel} * ${held.steps} + step) * ${held.panel} + n % ${held.panel}] = as_int(vload${held.per_word}(0, word));
    }
    biases[n] = ${bias.load("column")};
    zeros[n] = w0;
    totals[n] = total - ${gemm.k} * w0;
}

% if not held.in_place:
${kernel("gather_rows", x, x_zero, held.rows, items=[held.all_rows * cdiv(depth, run)], local=[group])} {
    const int m = get_global_id(0) / ${cdiv(depth, run)}, k = get_global_id(0) % ${cdiv(depth, run)} * ${run};
    if (m >= ${held.all_rows}) return;
    const int tap = k / ${gemm.channels}, r = tap / ${gemm.cols.taps}, s = tap % ${gemm.cols.taps};
    ${vector("int", run)} values = k < ${gemm.k} ? ${x_zero.load(0)} + ${held.x_shift} : 0;
    if (k < ${gemm.k} && ${gemm.inside(f"({gemm.top('m')})", f"({gemm.left('m')})", "r", "s")}) {
        values = ${x.load(f"{gemm.origin('m')} + {gemm.tap_offset('r', 's')} + k % {gemm.channels}", run, aligned=True)} + ${held.x_shift};
    }
    *(__global ${terms} *)((__global ${held.x_type} *)rows + m * ${depth} + k) = convert_${terms}(values);
}
% endif

% if held.row_totals:
${kernel("sum_rows", held.rows, held.row_totals, items=[held.all_rows], local=[1 if device.kind == "cpu" else group])} {
    const int m = get_global_id(0);
    if (m >= ${held.all_rows}) return;
    __global const ${held.x_type} *row = (__global const ${held.x_type} *)${held.rows} + m * ${depth};
    int16 sums = 0;
    for (int k = 0; k < ${gemm.k // 16}; k++) sums += convert_int16(vload16(k, row));
    int total = ${" + ".join(lane("sums", index, 16) for index in range(16))};
    for (int k = ${gemm.k // 16 * 16}; k < ${gemm.k}; k++) total += row[k];
    row_totals[m] = total;
}
% endif
</%def>
