// A product for CPUs that rounds each 32 activations to bytes with one step, and multiplies integers.
// cpu.mako has the order of work.
// ROWS: rows in a task, which share the decoding of each chunk. PARTS: tasks across the panels, for each core.
// AHEAD: how many bytes ahead the weights are fetched.
<%namespace name="frame" file="/blocks/cpu.mako"/>
<%namespace name="dots" file="/blocks/byte_dots.mako"/>
<%
width = next(size for size in (16, 8, 4) if size <= max(device.vector_width, 4))
floats, vectors, rows = vector("float", width), 32 // width, 1 if is_one_row else ROWS
planes = 2 if block.bits == 8 else 1  # 16 bits cannot hold a pair of whole bytes' products, so their halves go apart
run = 2 ** (7 - block.bits // planes)  # the partial dots that 16 bits hold
together = 2 if width == 16 and planes == 1 else 1  # vectors whose codes fit the registers
quads = 8 // packing.halves  # that share a scale

def dot(j, h):
    runs = [range(h * quads, (h + 1) * quads)[start : start + run] for start in range(0, quads, run)]
    partials = [(plane, " + ".join(f"partial_dot(codes[{j}][{q}][{plane}], bytes[{q}])" for q in own)) for plane in range(planes) for own in runs]
    return " + ".join(f"whole_dot({partial}, {16 ** plane})" for plane, partial in partials)
%>
<%frame:product rows="${rows}" tile="${1}" width="${width}" parts="${PARTS * device.compute_units}" ahead="${AHEAD}">
<%def name="define()">\
${dots.define(width)}

// Adding 1.5 * 2^23 leaves the nearest integer in the low bits.
static inline int16 nearest(float16 value) { return as_int16(value + 0x1.8p23f) - as_int(0x1.8p23f); }
</%def>
<%def name="declare()">\
    int staged[${packing.chunks}][${rows}][8] __attribute__((aligned(64)));
    // The step, then the sum of the rounded values under each scale${"" if block.has_offset else ", times minus the zero"}.
    float steps[${packing.chunks}][${rows}][${1 + packing.halves}];
</%def>
<%def name="stage()">\
            // The bits of a NaN or an infinity are the largest, so that the step carries it to the results.
            const float largest = as_float(largest_of(max(as_int16(fabs(low)), as_int16(fabs(high)))));
            const float step = largest * ${literal(1 / 127)}, inverse = largest > 0x1p-120f ? 127 / largest : 0;
            const int16 first = nearest(low * inverse), second = nearest(high * inverse);
            *(int4 *)staged[chunk][row] = as_int4(convert_char16(first));
            *(int4 *)(staged[chunk][row] + 4) = as_int4(convert_char16(second));
            steps[chunk][row][0] = step;
% for h, rounded in enumerate(["first", "second"] if packing.halves == 2 else ["first + second"]):
            steps[chunk][row][${1 + h}] = total_of(convert_float16(${rounded})) * ${1 if block.has_offset else -block.zero} * step;
% endfor
</%def>
<%def name="multiply()">\
            #pragma unroll
            for (int v = 0; v < ${vectors}; v += ${together}) {
                uint${width} codes[${together}][8][${planes}];
                ${floats} scales[${together}][2], offsets[${together}][2];
                #pragma unroll
                for (int j = 0; j < ${together}; j++) {
                    const int column = (v + j) * ${width};
                    #pragma unroll
                    for (int q = 0; q < 8; q++) {
                        const uint${width} quad = packed_quad(record, chunk, q / 4, q % 4, column);
% if planes == 2:
                        codes[j][q][0] = quad & 0x0f0f0f0fu;
                        codes[j][q][1] = quad >> 4 & 0x0f0f0f0fu;
% else:
                        codes[j][q][0] = quad;
% endif
                    }
% for h in range(packing.halves):
                    scales[j][${h}] = packed_scale(record, chunk, ${h}, column);
    % if block.has_offset:
                    offsets[j][${h}] = packed_offset(record, chunk, ${h}, column);
    % endif
% endfor
                }
                for (size_t row = 0; row < count; row++) {
                    const int *bytes = staged[chunk][row];
                    const float *step = steps[chunk][row];
% for j in range(together):
    % for h in range(packing.halves):
                    const ${floats} dot${j}${h} = convert_${floats}(${dot(j, h)});
        % if block.has_offset:
                    sums[row][v + ${j}] += dot${j}${h} * step[0] * scales[${j}][${h}];
                    sums[row][v + ${j}] += step[${1 + h}] * offsets[${j}][${h}];
        % else:
                    sums[row][v + ${j}] += (dot${j}${h} * step[0] + step[${1 + h}]) * scales[${j}][${h}];
        % endif
    % endfor
% endfor
                }
            }
</%def>
</%frame:product>
