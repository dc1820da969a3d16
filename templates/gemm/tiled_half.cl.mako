// Implicit GEMM for GPUs, in half arithmetic. It is gemm/tiled.cl.mako on 32-bit words of two neighbours along k,
// and has its tunables; BK counts words. Each output has two sums side by side, of its even and its odd terms:
//
//     [ even | odd ] += [ a(m, k) | a(m, k + 1) ] * [ b(k, n) | b(k + 1, n) ]
//
// No lane has to be copied to its neighbour, which on NVIDIA would halve the rate.
<%namespace name="tiled" file="lib/gemm_tiled.mako"/>
<%namespace name="operands" file="words.mako"/>
<%
real = plan.module("lib/arithmetic.py").Arithmetic.of(problem, device)
words = plan.module("gemm/words.py").Words(gemm, per_word=2, carry=real.carry if real.mixed else 0)
a, b = plan.tensors[gemm.a], plan.tensors[gemm.b]
rows = a if words.in_place else plan.scratch("rows", words.a_words, "uint32")
columns = plan.packed("columns", words.b_words, "uint32")
%>
${operands.define_half_sums(real)}
${operands.pack_columns(words, b, columns)}
${"" if words.in_place else operands.copy_rows(words, a, rows)}
${tiled.product("gemm", words.gemm, rows, columns, y, BM, BN, BK, TM, TN, SPLIT, words)}
