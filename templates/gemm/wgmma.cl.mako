// Implicit GEMM on Hopper's warpgroup tensor-core instructions. One warpgroup keeps a ring of STAGES slabs of k
// filled in shared memory, and each of GROUPS others multiplies BM / GROUPS rows by BN columns out of it.
// fp32 takes three tf32 products, and adds each slab's result outside the tensor cores, which truncate their sums.
// BM, BN: reuse against the number of tiles. STAGES: latency hidden against groups resident at once.
// SPLIT: work-groups that share k, for outputs too small to fill the device.
// PERSIST: start only the groups that fit at once, each loading its next tile while it stores the last.
// TEAMS: with 2, a persistent group has two sets of GROUPS warpgroups, and one multiplies while the other stores.
<%! VIEWS = True %>\
<%namespace name="hopper" file="lib/gemm_hopper.mako"/>
<%
(gemm, a), b = context["gemm"].reading(plan), plan.tensors[context["gemm"].b]
schedule = plan.module("gemm/hopper.py").schedule(gemm, dtype, problem.tf32, device, BM, BN, GROUPS, STAGES, SPLIT, PERSIST, TEAMS)
%>
${hopper.product(schedule, a, b, y)}
