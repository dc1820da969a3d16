// Quantised ${problem.op} for GPUs, on 8-bit dot products. It is gemm/tiled.cl.mako on 32-bit words of four
// neighbours along k, and has its tunables; BK counts words.
// The dot products take x as it is stored, and w as signed bytes. The zero points are taken off afterwards:
//
//     sum((x - x0) (w - w0)) = sum(x w) - w0 sum(x) - x0 (sum(w) - k w0)
//
// The last term is known when the weights are packed. Padding holds x0 in x, so it adds nothing.
<%namespace name="tiled" file="/lib/gemm_tiled.mako"/>
<%namespace name="operands" file="/gemm/words.mako"/>
<%namespace name="dot8" file="/lib/dot8.mako"/>
<%namespace name="fixed" file="fixedpoint.cl.mako"/>
<%
source, weights, *biases = [tensor for tensor in inputs if tensor is not None]
unsigned = dot8.attr.takes_unsigned(device, source.dtype == "uint8")
x_shift, w_shift = 128 * (unsigned - (source.dtype == "uint8")), -128 * (weights.dtype == "uint8")
x0, w0 = x_zero + x_shift, w_zero + w_shift
EACH_BYTE = 0x01010101
words = plan.module("gemm/words.py").Words(gemm, 4, x_zero % 256 * EACH_BYTE, x_shift % 256 * EACH_BYTE, 0, "int32")
view = words.gemm
rows = source if words.in_place else plan.scratch("rows", words.a_words, "uint32")
columns = plan.packed("columns", words.b_words, "uint32")
offsets = plan.packed("offsets", words.b_copies * view.n, "int32")
tables = plan.module("quantized/tables.py").Tables(plan, device)
%>
${dot8.preamble(unsigned)}
${fixed.requantize(requant, 4, view.n, tables)}
typedef int4 sums;

static inline sums add_terms(sums sum, uint a, uint4 b) {
    sum = (int4)(dot8(a, b.s0, sum.s0), dot8(a, b.s1, sum.s1), dot8(a, b.s2, sum.s2), dot8(a, b.s3, sum.s3));
    return sum${f" - dot8(a, {hex(w0 % 256 * EACH_BYTE)}u, 0)" if w0 else ""};
}

#define widen(sum) (sum)
#define finish(total, n) requantize(total + ${offsets.load(f"{f'batch * {view.n} + ' if words.b_copies > 1 else ''}n", 4, True)}, n)

${operands.pack_columns(words, weights, columns, -w_shift)}
${kernel("offset", columns, *biases, offsets, items=[offsets.size], local=[min(64, device.max_work_group)], once=True)} {
    const uint i = get_global_id(0);
    if (i >= ${offsets.size}) return;
    const int n = i % ${view.n};
    // The product runs over whole slabs, and w is 0 in those past its end.
    int total = ${-4 * round_up(view.k, BK * SPLIT) * w0};
    for (int k = 0; k < ${view.k}; k++) total = dot8(${hex(EACH_BYTE)}u, ${columns}[(i / ${view.n} * ${view.k} + k) * ${view.n} + n], total);
    ${offsets}[i] = ${f"(n < {gemm.n} ? {biases[0].load('n')} : 0)" if biases else 0} - (${x0}) * total;
}
${"" if words.in_place else operands.copy_rows(words, source, rows)}
${tiled.product("gemm", view, rows, columns, y, BM, BN, BK, TM, TN, SPLIT, words, [offsets, *tables.buffers])}
