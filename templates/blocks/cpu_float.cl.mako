// A product for CPUs, in float32. cpu.mako has the order of work.
// ROWS: rows in a task, which share the decoding of each chunk. PARTS: tasks across the panels, for each core.
// AHEAD: how many bytes ahead the weights are fetched.
<%namespace name="frame" file="/blocks/cpu.mako"/>
<%
width = next(size for size in (16, 8, 4) if size <= max(device.vector_width, 4))
floats, vectors = vector("float", width), 32 // width
rows, tile = (1, 1) if is_one_row else (ROWS, 8 if width == 16 else 4)
%>
<%frame:product rows="${rows}" tile="${tile}" width="${width}" parts="${PARTS * device.compute_units}" ahead="${AHEAD}">
<%def name="define()">\
static inline ${floats} code_in(uint${width} quad, int b) { return convert_${floats}(as_int${width}(quad >> 8 * b & 255u)); }
</%def>
<%def name="declare()">\
    float staged[${packing.chunks}][${rows}][32] __attribute__((aligned(64)));
% if is_one_row:
    float totals[${packing.chunks}][2];
% endif
</%def>
<%def name="stage()">\
            *(float16 *)staged[chunk][row] = low;
            *(float16 *)(staged[chunk][row] + 16) = high;
% if is_one_row:
            totals[chunk][0] = total_of(low);
            totals[chunk][1] = total_of(high);
% endif
</%def>
<%def name="multiply()">\
% if is_one_row:
            // The scale is applied to each half's sum.
            #pragma unroll
            for (int v = 0; v < ${vectors}; v++) {
                #pragma unroll
                for (int h = 0; h < 2; h++) {
                    ${floats} dot = ${-block.zero} * totals[chunk][h];
                    #pragma unroll
                    for (int i = 0; i < 16; i++) dot += code_in(packed_quad(record, chunk, h, i / 4, v * ${width}), i % 4) * staged[chunk][0][16 * h + i];
                    sums[0][v] += dot * packed_scale(record, chunk, h, v * ${width});
    % if block.has_offset:
                    sums[0][v] += totals[chunk][h] * packed_offset(record, chunk, h, v * ${width});
    % endif
                }
            }
% else:
            for (int v = 0; v < ${vectors}; v += 2) {
                ${floats} weights[32][2];
                #pragma unroll
                for (int j = 0; j < 2; j++) {
                    const int column = (v + j) * ${width};
                    #pragma unroll
                    for (int h = 0; h < 2; h++) {
                        const ${floats} scale = packed_scale(record, chunk, h, column);
                        const ${floats} offset = ${"packed_offset(record, chunk, h, column)" if block.has_offset else f"scale * {-block.zero}"};
                        #pragma unroll
                        for (int i = 0; i < 16; i++) weights[16 * h + i][j] = code_in(packed_quad(record, chunk, h, i / 4, column), i % 4) * scale + offset;
                    }
                }
                for (int row = 0; row < count; row += ${tile}) {
    % for i in range(tile):
                    ${floats} left${i} = sums[row + ${i}][v], right${i} = sums[row + ${i}][v + 1];
    % endfor
                    #pragma unroll 4
                    for (size_t k = 0; k < 32; k++) {
    % for i in range(tile):
                        left${i} += staged[chunk][row + ${i}][k] * weights[k][0]; right${i} += staged[chunk][row + ${i}][k] * weights[k][1];
    % endfor
                    }
    % for i in range(tile):
                    sums[row + ${i}][v] = left${i}; sums[row + ${i}][v + 1] = right${i};
    % endfor
                }
            }
% endif
</%def>
</%frame:product>
