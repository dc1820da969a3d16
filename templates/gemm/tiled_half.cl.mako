// Implicit GEMM for GPUs, in half arithmetic. It is gemm/tiled.cl.mako on 32-bit words, and has its tunables;
// BK counts words. A word of A holds k and k + 1 of one row. Four words of B hold the same two of four columns:
//
//     A: [ k | k+1 ]        B: [ k: n .. n+3 | k+1: n .. n+3 ]
//
// So one word of A and one vector of B make eight products, in four instructions where a GPU has half2.
<%namespace name="tiled" file="lib/gemm_tiled.mako"/>
<%namespace name="operands" file="words.mako"/>
<%
real = plan.module("lib/arithmetic.py").Arithmetic.of(problem, device)
words = plan.module("gemm/words.py").Words(gemm, per_word=2, carry=real.carry // 2 if real.mixed else 0)
a, b, view = plan.tensors[gemm.a], plan.tensors[gemm.b], words.gemm
rows = a if words.in_place else plan.scratch("rows", words.a_words, "uint32")
columns = plan.packed("columns", words.b_copies * view.k * view.n, "uint32")
%>
${real.pragma}
typedef half4 sums;

static inline sums add_terms(sums sum, uint a_word, uint4 b_words) {
    union { uint word; half2 pair; } a = { a_word };
    union { uint4 words; half4 rows[2]; } b = { b_words };
    sum += a.pair.s0 * b.rows[0];
    sum += a.pair.s1 * b.rows[1];
    return sum;
}

static inline float4 widen(sums sum) { return (float4)((float)sum.s0, (float)sum.s1, (float)sum.s2, (float)sum.s3); }
static inline float4 finish(float4 total, int n) { return total; }

${operands.b_place(words)}
${kernel("pack", b, columns, items=[2 * columns.size], local=[min(128, device.max_work_group)], once=True)} {
    const uint i = get_global_id(0);
    if (i >= ${2 * columns.size}) return;
    const int row = i / ${2 * view.n}, n = i % ${2 * view.n} / 8 * 4 + i % 4;
    const int from = b_place(row / ${view.k}, row % ${view.k} * 2 + i / 4 % 2, n);
    ((__global ushort *)${columns})[i] = from < 0 ? 0 : ((__global const ushort *)${b})[from];
}
${"" if words.in_place else operands.copy_rows(words, a, rows, "ushort")}
${tiled.product("gemm", view, rows, columns, y, BM, BN, BK, TM, TN, SPLIT, words)}
