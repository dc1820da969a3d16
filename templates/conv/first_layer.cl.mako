// Direct convolution of a few channels, as in a network's first layer, for GPUs. A work-group keeps a patch of the
// image and BN whole filters in local memory. A work-item slides along a row, reusing each input for every tap.
// ROWS x STRIPS: a group's output rows, and work-items along each. TQ, TN: a work-item's pixels and filters.
<%! VIEWS = True %>\
<%namespace name="output" file="lib/gemm_output.mako"/>
<%
across = BN // TN
threads = across * STRIPS * ROWS
patch_rows, patch_cols = (ROWS - 1) * rows.stride + R, (STRIPS * TQ - 1) * cols.stride + S
reach = (TQ - 1) * cols.stride + S
tiles = [cdiv(Q, STRIPS * TQ), cdiv(P, ROWS)]
%>
${kernel("conv", x, w, y, items=[threads * prod(tiles) * N, cdiv(K, BN)], local=[threads, 1])} {
    __local float patch[${patch_rows}][${patch_cols * C // 2 * 2 + 1}];
    __local float4 filters[${gemm.k}][${BN // 4}];
    const uint t = get_local_id(0), tile = get_group_id(0);
    const int q0 = tile % ${tiles[0]} * ${STRIPS * TQ}, p0 = tile / ${tiles[0]} % ${tiles[1]} * ${ROWS};
    const int image = tile / ${prod(tiles)}, k0 = get_group_id(1) * ${BN};
    #pragma unroll 4
    for (uint i = t; i < ${patch_rows * patch_cols * C}; i += ${threads}) {
        const int down = i / ${patch_cols * C}, along = i % ${patch_cols * C};
        const int row = p0 * ${rows.stride} - ${rows.before} + down, col = (q0 * ${cols.stride} - ${cols.before}) * ${C} + along;
        patch[down][along] = (uint)row < ${H} && (uint)col < ${W * C} ? ${x.load(f"(image * {H} + row) * {W * C} + col")} : 0;
    }
<% width = 4 if K % 4 == 0 else 1 %>
    #pragma unroll 4
    for (uint i = t; i < ${gemm.k * BN // width}; i += ${threads}) {
        const int k = min((int)(k0 + i % ${BN // width} * ${width}), ${K - width});
        ((__local ${vector("float", width)} *)filters)[i] = ${w.load(f"i / {BN // width} * {K} + k", width, True)};
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    const int own = t % ${across}, line = t / ${across} % ${ROWS}, strip = t / ${across * ROWS};
    float4 sum[${TQ}][${TN // 4}];
    #pragma unroll
    for (int i = 0; i < ${TQ * TN // 4}; i++) sum[i / ${TN // 4}][i % ${TN // 4}] = 0;
    #pragma unroll 1
    for (uint step = 0; step < ${R * C}; step++) {
        const int r = step / ${C}, c = step % ${C};
        float inputs[${reach}];
        #pragma unroll
        for (int i = 0; i < ${reach}; i++) inputs[i] = patch[line * ${rows.stride} + r][(strip * ${TQ * cols.stride} + i) * ${C} + c];
        #pragma unroll
        for (int s = 0; s < ${S}; s++) {
            #pragma unroll
            for (int j = 0; j < ${TN // 4}; j++) {
                const float4 weights = filters[(r * ${S} + s) * ${C} + c][own + j * ${across}];
                #pragma unroll
                for (int i = 0; i < ${TQ}; i++) sum[i][j] += inputs[i * ${cols.stride} + s] * weights;
            }
        }
    }
    #pragma unroll
    for (int i = 0; i < ${TQ}; i++) {
        const int p = p0 + line, q = q0 + strip * ${TQ} + i, pixel = (image * ${P} + p) * ${Q} + q;
        if (p >= ${P} || q >= ${Q}) continue;
        #pragma unroll
        for (int j = 0; j < ${TN // 4}; j++) {
            const int k = k0 + (own + j * ${across}) * 4;
            const float4 value = sum[i][j];
            ${output.put(gemm, y, "value", 4, "pixel", "k")}
        }
    }
}
