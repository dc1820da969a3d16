// Attention on Hopper's warpgroup instructions; attention/tensor_cores.mako has the method.
// GROUPS: warpgroups of 64 queries, which share each copy of the keys and values.
// BN: keys in a block. More make fewer barriers, and take more registers.
<%namespace name="ptx" file="lib/gemm_ptx.mako"/>
<%namespace name="shared" file="tensor_cores.mako"/>
<%
tile = plan.module("attention/tensor_cores.py").AttentionTile(GROUPS, BN, D, E)
operand = "f16" if dtype == "float16" else "bf16"
plan.rewrite(".reqntid", f".minnctapersm {tile.resident}\n.reqntid")  # limits registers, so that all groups fit
%>
${ptx.define_copies()}
${ptx.define_hopper()}
${ptx.define_wgmma("first_scores", operand, BN, adds=False)}
${ptx.define_wgmma("add_scores", operand, BN)}
${ptx.define_wgmma("add_sums", operand, tile.width, a_in_registers=True, b_panel=BN * 128)}

static inline __attribute__((always_inline)) void start_scores(float *score, uint queries, uint keys) {
    ${ptx.pin("score", BN // 2)}
    begin_products();
    first_scores(score, queries, keys);
    #pragma unroll
    for (int d = 1; d < ${tile.depth // 16}; d++)
        add_scores(score, queries + d / 4 * ${tile.rows * 128} + d % 4 * 32, keys + d / 4 * ${BN * 128} + d % 4 * 32);
    commit_products();
}

static inline __attribute__((always_inline)) void start_sums(float *sums, uint *powers, uint values) {
    ${ptx.pin("sums", tile.width // 2)}
    ${ptx.pin("powers", BN // 4, "r")}
    begin_products();
    #pragma unroll
    for (int n = 0; n < ${BN // 16}; n++) add_sums(sums, powers + 4 * n, values + n * 16 * 128);
    commit_products();
}

% for name, pending in (("finish_scores", 0), ("finish_scores_before_sums", 1)):
static inline __attribute__((always_inline)) void ${name}(float *score) {
    ${ptx.await_products(pending)}
    ${ptx.pin("score", BN // 2)}
}

% endfor
// Pinning the scores keeps the work on them ahead of the wait.
static inline __attribute__((always_inline)) void finish_sums(float *sums, uint *powers, float *score) {
    ${ptx.pin("score", BN // 2)}
    ${ptx.await_products(0)}
    ${ptx.pin("sums", tile.width // 2)}
    ${ptx.pin("powers", BN // 4, "r")}
}

${shared.attention(tile, hopper=True)}
