// Winograd convolution in half arithmetic: the transforms of conv/winograd.cl.mako, which are computed in float and
// stored in half, around the products of gemm/tiled_half.cl.mako. Its tiles have 2 x 2 outputs, since the transforms
// of larger ones magnify half's rounding too much.
<%namespace name="winograd" file="lib/winograd.mako"/>
<%namespace name="tiled" file="lib/gemm_tiled.mako"/>
<%namespace name="operands" file="gemm/words.mako"/>
<%
real = plan.module("lib/arithmetic.py").Arithmetic.of(problem, device)
pointwise = plan.module("conv/winograd.py").pointwise(gemm, 2)
words = plan.module("gemm/words.py").Words(pointwise, per_word=2, carry=real.carry if real.mixed else 0)
%>
${operands.define_half_sums(real)}
<%winograd:around m="${2}" pointwise="${pointwise}" WG="${WG}" in_half="${True}" args="spread, filters, products">
${tiled.product("multiply", words.gemm, spread, filters, products, BM, BN, BK, TM, TN, words=words)}
</%winograd:around>
