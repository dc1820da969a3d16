// Direct quantised ${problem.op}. A work-item sums VEC adjacent output channels of PIX pixels in 32-bit integers.
// VEC shares each input value between channels, PIX each weight between pixels; WG is the work-group size.
<%namespace name="fixed" file="fixedpoint.cl.mako"/>
<%
source, weights, *biases = [tensor for tensor in inputs if tensor is not None]
ints, vectors, tiles = vector("int", VEC), gemm.n // VEC, cdiv(gemm.m, PIX)
tables = plan.module("quantized/tables.py").Tables(plan, device)
%>
${fixed.requantize(requant, VEC, tables=tables)}
${kernel("direct", source, weights, *biases, *tables.buffers, y, items=[gemm.batch * tiles * vectors], local=[WG])} {
    const int id = get_global_id(0);
    if (id >= ${gemm.batch * tiles * vectors}) return;
    const int n = id % ${vectors} * ${VEC}, first = id / ${vectors} % ${tiles} * ${PIX}, batch = id / ${vectors * tiles};
    const int start = batch * ${gemm.batch_strides[0]} + n / ${gemm.n // groups} * ${gemm.channels};
% for i in range(PIX):
    const int m${i} = min(first + ${i}, ${gemm.m - 1}), origin${i} = start + ${gemm.origin(f"m{i}")};
    ${ints} sum${i} = ${biases[0].load("n", VEC) if biases else 0};
% endfor
    for (int r = 0; r < ${gemm.rows.taps}; r++) {
        for (int s = 0; s < ${gemm.cols.taps}; s++) {
            const int tap = ${gemm.tap_offset("r", "s")}, k = (r * ${gemm.cols.taps} + s) * ${gemm.channels};
% for i in range(PIX):
            const bool inside${i} = ${gemm.inside(gemm.top(f"m{i}"), gemm.left(f"m{i}"), "r", "s")};
% endfor
            for (int c = 0; c < ${gemm.channels}; c++) {
                const ${ints} weight = ${weights.load(gemm.b_index("k + c", "n", "batch"), VEC)} - (${w_zero});
% for i in range(PIX):
                if (inside${i}) sum${i} += (${source.load(f"origin{i} + tap + c * {gemm.channel_stride}")} - (${x_zero})) * weight;
% endfor
            }
        }
    }
% for i in range(PIX):
    if (first + ${i} < ${gemm.m}) ${y.store(f"(batch * {gemm.m} + m{i}) * {gemm.n} + n", f"requantize(sum{i}, n)", VEC)};
% endfor
}
