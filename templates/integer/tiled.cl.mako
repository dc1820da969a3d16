// Integer ${problem.op} for GPUs, on 8-bit dot products. It is gemm/tiled.cl.mako on 32-bit words of four
// neighbours along k, and has its tunables; BK counts words.
<%namespace name="tiled" file="/lib/gemm_tiled.mako"/>
<%namespace name="dot8" file="/lib/dot8.mako"/>
<%namespace name="operands" file="operands.mako"/>
<%
held = plan.module("integer/operands.py").Operands(plan, gemm, 4, round_up(gemm.n, 4) or 4)
words = plan.module("gemm/words.py").Words(gemm.of_matrices(gemm.m, gemm.n, 4 * held.steps, False, False, gemm.batch), 4, partial_dtype="int32")
%>
${dot8.preamble(True)}
typedef int4 sums;

static inline sums add_terms(sums sum, uint a, uint4 b) {
    return (int4)(dot8(a, b.s0, sum.s0), dot8(a, b.s1, sum.s1), dot8(a, b.s2, sum.s2), dot8(a, b.s3, sum.s3));
}

#define widen(sum) (sum)
#define finish(total, n) convert_${y.ctype}4(${held.finished("total", "m", "n", 4)})

${operands.prepare(held)}
${tiled.product("product", words.gemm, held.rows, held.columns, y, BM, BN, BK, TM, TN, SPLIT, words, held.read_by_finish)}
