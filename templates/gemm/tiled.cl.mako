// Implicit GEMM for GPUs. A work-group owns a BM x BN tile of the output and walks k in slabs of BK, fetching
// the next slab into registers while it multiplies the current one out of local memory.
// BM, BN: larger tiles reuse more, and leave fewer groups to fill the device. BK: fewer barriers, more memory.
// TM x TN: a work-item's share, in registers. SPLIT: groups that share k, for outputs too small to fill the device.
<%! VIEWS = True %>\
<%namespace name="tiled" file="lib/gemm_tiled.mako"/>
<% (gemm, a), b = context["gemm"].reading(plan), plan.tensors[context["gemm"].b] %>
${tiled.product("gemm", gemm, a, b, y, BM, BN, BK, TM, TN, SPLIT)}
