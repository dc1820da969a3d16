// A product for any GPU, in float32. A work-group takes one panel of 32 columns, and up to ROWS rows of x.
//
//   work-item = split * 32 + g * 4 + t     columns 4g to 4g + 3; quads t of every SPLIT-th chunk
//
// So 32 neighbours read one chunk, 16 bytes each. Their sums meet in local memory at the end.
// SPLIT: more loads in flight, and a longer last sum. UNROLL: chunks whose loads a work-item starts together.
<%namespace name="ends" file="/blocks/rows.mako"/>
<%namespace name="panels" file="/blocks/packed.mako"/>
<% packed, rows, group = panels.buffer(), 1 if is_one_row else ROWS, 32 * SPLIT %>
${panels.define(packed, 4, 4)}

// Byte b of each quad, less the zero. It becomes the low bits of a float, which is quicker than converting it.
static inline float4 code_in(uint4 quads, int b) {
    const float base = b % 2 ? 0x1p15f : 0x1p23f;
    return as_float4((quads >> b / 2 * 16 & 255u << b % 2 * 8) | as_uint(base)) - (base + ${block.zero});
}

<%def name="add_chunk()">\
        __global const uchar *record = (__global const uchar *)${packed} + record_at(panel, chunk);
        float4 dots[${rows}];
        #pragma unroll
        for (int h = 0; h < 2; h++) {
            const int k = chunk * 32 + h * 16 + t * 4;
            const uint4 quads = packed_quad(record, chunk, h, t, column);
% if rows > 1:
            const float4 scale = packed_scale(record, chunk, h, column);
% endif
            float4 codes[4];
            #pragma unroll
            for (int b = 0; b < 4; b++)
                codes[b] = code_in(quads, b)${" * scale" * (rows > 1)}${" + packed_offset(record, chunk, h, column)" * (rows > 1 and block.has_offset)};
            #pragma unroll
            for (int row = 0; row < ${rows}; row++) {
                float4 values = ${x.load(f"min(m0 + row, {M} - 1) * {K} + k" if rows > 1 else "k", 4, True)};
% if gain:
                squares[row] += dot(values, values);
                values *= ${gain.load("k", 4, True)};
% endif
<% total = "sums[row]" if rows > 1 else "dots[row]" %>\
% if rows == 1:
                if (h % ${2 // packing.halves} == 0) dots[row] = 0;
% endif
% for b in range(4):
                ${total} += codes[${b}] * values.s${b};
% endfor
% if rows == 1:
                if (h == 1 || ${packing.halves} == 2) sums[row] += dots[row] * packed_scale(record, chunk, h, column);
    % if block.has_offset:
                sums[row] += (values.s0 + values.s1 + values.s2 + values.s3) * packed_offset(record, chunk, h, column);
    % endif
% endif
            }
        }
</%def>

${kernel("product", x, *([gain] if gain else []), packed.read_only, y, items=[group * packing.panels, cdiv(M, rows)], local=[group, 1])} {
    const uint me = get_local_id(0), t = me % 4, column = me % 32 / 4 * 4, split = me / 32;
    const int panel = get_group_id(0), m0 = get_group_id(1) * ${rows};
    float4 sums[${rows}];
    float squares[${rows}];
    #pragma unroll
    for (int row = 0; row < ${rows}; row++) sums[row] = squares[row] = 0;
    #pragma unroll ${UNROLL}
    for (uint step = 0; step < ${packing.chunks // SPLIT}; step++) {
        const uint chunk = step * ${SPLIT} + split;
        ${add_chunk()}
    }
% if packing.chunks % SPLIT:
    if (split < ${packing.chunks % SPLIT}) {
        const uint chunk = ${packing.chunks // SPLIT * SPLIT} + split;
        ${add_chunk()}
    }
% endif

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
