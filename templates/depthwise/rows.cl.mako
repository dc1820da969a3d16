// Depthwise convolution for CPUs. A work-item is one row of outputs, which it takes TW pixels at a time through all
// their channels, so that it reads few streams of memory. Which taps are padding is settled before the code runs.
// TW x NV: vectors of sums in registers.
<%! VIEWS = True %>\
<%
width = plan.module("lib/vectors.py").widest(max(device.vector_width, 4), C)
floats, aligned = vector("float", width), C % width == 0
vectors = min(NV, C // width)
step, across = vectors * width, cdiv(Q, TW)

def taps_of(tile):
    """For each column of the tile's patch that is inside the input, the outputs that it reaches and by which tap."""
    first, end = tile * Q // across, (tile + 1) * Q // across
    reached = {}
    for q in range(end - first):
        for s in range(S):
            if 0 <= first * cols.stride - cols.before + (col := q * cols.stride + s * cols.dilation) < W:
                reached.setdefault(col, []).append((q, s))
    return end - first, tuple((col, tuple(reached[col])) for col in sorted(reached))

tiles = [taps_of(tile) for tile in range(across)]
kinds = list(dict.fromkeys(tiles))
numbers = map(kinds.index, tiles)
%>
__constant ushort kind_of_tile[] = {${", ".join(map(str, numbers))}};

${kernel("depthwise", x, w, y, items=[N * P], local=[1])} {
    const int row = get_global_id(0), top = row % ${P} * ${rows.stride} - ${rows.before};
    const int first_tap = max(${rows.dilation - 1} - top, 0) / ${rows.dilation};
    const int end_tap = min((${H + rows.dilation - 1} - top) / ${rows.dilation}, ${R});
    for (int tile = 0; tile < ${across}; tile++) {
        const int q = tile * ${Q} / ${across}, origin = (row * ${Q} + q) * ${C};
        const long corner = ((long)(row / ${P} * ${H} + top) * ${W} + q * ${cols.stride} - ${cols.before}) * ${C};
        switch (kind_of_tile[tile]) {
% for number, (count, reached) in enumerate(kinds):
        case ${number}:
            for (int start = 0; start < ${C}; start += ${step}) {
                const int c = ${"start;" if C % step == 0 else f"min(start, {C - step}); // the last step overlaps the one before"}
                ${floats} ${", ".join(f"y{q}_{v} = 0" for q in range(count) for v in range(vectors))};
                #pragma unroll 1
                for (long r = first_tap; r < end_tap; r++) {
                    const long from = corner + r * ${rows.dilation * W * C} + c;
    % for v in range(vectors):
                    {
        % for s in range(S):
                        const ${floats} w${s} = ${w.load(f"r * {S * C} + c + {s * C + v * width}", width, aligned)};
        % endfor
        % for col, outputs in reached:
                        const ${floats} x${col} = ${x.load(f"from + {col * C + v * width}", width, aligned)};
                        ${" ".join(f"y{q}_{v} += x{col} * w{s};" for q, s in outputs)}
        % endfor
                    }
    % endfor
                }
    % for q in range(count):
        % for v in range(vectors):
                ${y.store(f"origin + c + {q * C + v * width}", f"y{q}_{v}", width, aligned, f"c + {v * width}")};
        % endfor
    % endfor
            }
            break;
% endfor
        }
    }
}
