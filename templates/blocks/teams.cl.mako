// A product for any GPU, in float32. A work-group takes one panel of 32 columns, and up to ROWS rows of x.
// gpu.mako shares the panel out among its work-items, whose sums meet in local memory at the end.
// SPLIT: 32 work-items each; more of them fill a larger GPU, and lengthen the last sum. DEPTH: chunks loaded ahead.
<%namespace name="ends" file="/blocks/rows.mako"/>
<%namespace name="frame" file="/blocks/gpu.mako"/>
<%namespace name="panels" file="/blocks/packed.mako"/>
<% packed, rows, group = panels.buffer(), 1 if is_one_row else ROWS, 32 * SPLIT %>
${frame.define(packed)}

// Byte b of each quad, less the zero. It becomes the low bits of a float, which is quicker than converting it.
static inline float4 code_in(uint4 quads, int b) {
    const float base = b % 2 ? 0x1p15f : 0x1p23f;
    return as_float4((quads >> b / 2 * 16 & 255u << b % 2 * 8) | as_uint(base)) - (base + ${block.zero});
}

${kernel("product", x, *filter(None, [gain, cosines, sines]), packed.read_only, y, items=[group * packing.panels, cdiv(M, rows)], local=[group, 1])} {
    const uint me = get_local_id(0), t = me % 4, column = me % 32 / 4 * 4, split = me / 32;
    const int panel = get_group_id(0), m0 = get_group_id(1) * ${rows};
    ${frame.start(packed, SPLIT, DEPTH)}
    float4 sums[${rows}];
    float squares[${rows}];
    #pragma unroll
    for (int row = 0; row < ${rows}; row++) sums[row] = squares[row] = 0;
<%frame:each_chunk splits="${SPLIT}" depth="${DEPTH}">
% if is_one_row:
            float4 unscaled = 0;
% endif
            #pragma unroll
            for (int h = 0; h < 2; h++) {
                const int k = chunk * 32 + h * 16 + t * 4;
                float4 codes[4];
                #pragma unroll
                for (int b = 0; b < 4; b++) {
                    codes[b] = code_in(chunk_quads(own, h, t), b);
% if not is_one_row:
                    codes[b] = codes[b] * chunk_scale(own, h)${" + chunk_offset(own, h)" * block.has_offset};
% endif
                }
                #pragma unroll
                for (int row = 0; row < ${rows}; row++) {
                    float4 values = ${x.load("k" if is_one_row else f"min(m0 + row, {M} - 1) * {K} + k", 4, True)};
% if gain:
                    squares[row] += dot(values, values);
                    values *= ${gain.load("k", 4, True)};
% endif
% for b in range(4):
                    ${"unscaled" if is_one_row else "sums[row]"} += codes[${b}] * values.s${b};
% endfor
% if is_one_row:
                    if (h + ${packing.halves} > 1) sums[0] += unscaled * chunk_scale(own, h), unscaled = 0;
    % if block.has_offset:
                    sums[0] += (values.s0 + values.s1 + values.s2 + values.s3) * chunk_offset(own, h);
    % endif
% endif
                }
            }
</%frame:each_chunk>

    // Column 32 is for the squares.
    __local float parts[${rows}][${4 * SPLIT}][36] __attribute__((aligned(16)));
    #pragma unroll
    for (int row = 0; row < ${rows}; row++) {
        *(__local float4 *)&parts[row][split * 4 + t][column] = sums[row];
% if gain:
        if (column == 0) parts[row][split * 4 + t][32] = squares[row];
% endif
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    ${ends.finish(rows, 4 * SPLIT, group, normed=bool(gain))}
}
