// Attention on the mma.sync instructions of Ampere and later; attention/tensor_cores.mako has the method.
// GROUPS: fours of warps, with 64 queries each, which share each copy of the keys and values.
// BN: keys in a block. More make fewer barriers, and take more registers.
<%namespace name="ptx" file="lib/gemm_ptx.mako"/>
<%namespace name="shared" file="tensor_cores.mako"/>
<% tile = plan.module("attention/tensor_cores.py").AttentionTile(GROUPS, BN, D, E) %>
${ptx.define_copies()}
${ptx.define_mma("f16" if dtype == "float16" else "bf16")}

// Where a row's 16-byte chunk is, in panels of `rows` rows.
static inline uint chunk_at(uint panels, uint rows, uint row, uint chunk) {
    return panels + (chunk / 8 * rows + row) * 128 + (chunk ^ row) % 8 * 16;
}

static inline __attribute__((always_inline)) void start_scores(float *score, uint queries, uint keys) {
    const uint lane = get_local_id(0) % 32, warp = get_local_id(0) / 32 % 4;
    #pragma unroll
    for (int i = 0; i < ${BN // 2}; i++) score[i] = 0;
    #pragma unroll
    for (int d = 0; d < ${tile.depth // 16}; d++) {
        uint a[4], b[4];
        load_matrices(a, chunk_at(queries, ${tile.rows}, warp * 16 + lane % 16, 2 * d + lane / 16));
        #pragma unroll
        for (int n = 0; n < ${BN // 16}; n++) {
            load_matrices(b, chunk_at(keys, ${BN}, n * 16 + lane / 16 * 8 + lane % 8, 2 * d + lane / 8 % 2));
            multiply_add(score + 8 * n, a, b);
            multiply_add(score + 8 * n + 4, a, b + 2);
        }
    }
}

static inline __attribute__((always_inline)) void start_sums(float *sums, uint *powers, uint values) {
    const uint lane = get_local_id(0) % 32;
    #pragma unroll
    for (int n = 0; n < ${BN // 16}; n++) {
        #pragma unroll
        for (int e = 0; e < ${tile.width // 16}; e++) {
            uint b[4];
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                : "=r"(b[0]), "=r"(b[1]), "=r"(b[2]), "=r"(b[3]) : "r"(chunk_at(values, ${BN}, n * 16 + lane % 16, 2 * e + lane / 16)) : "memory");
            multiply_add(sums + 8 * e, powers + 4 * n, b);
            multiply_add(sums + 8 * e + 4, powers + 4 * n, b + 2);
        }
    }
}

// These products are over by the time that they are read.
#define finish_scores(score)
#define finish_scores_before_sums(score)
#define finish_sums(sums, powers, score)

${shared.attention(tile, hopper=False)}
