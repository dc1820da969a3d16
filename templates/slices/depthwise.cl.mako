// Depthwise convolution on four-channel slices, with one filter for each channel and at most 16 taps in a row.
// A work-item computes PIXELS neighbours in a row of one slice, and reads each input once for all of them.
<%
real = plan.module("slices/weights.py").arithmetic(plan)
slices, grid = cdiv(C, 4), (N, cdiv(C, 4), P, cdiv(Q, PIXELS))
packed = plan.packed("packed", slices * R * S * 4, w.dtype)
source, weights = (tensor.as_half if real.half else tensor.read_only for tensor in (x, packed))
offsets = sorted({i * cols.stride + s * cols.dilation for i in range(PIXELS) for s in range(S)})
%>
${kernel("pack", w, packed, items=[packed.size], local=[min(64, device.max_work_group)], once=True)} {
    const int at = get_global_id(0);
    if (at >= ${packed.size}) return;
    const int c = at / ${R * S * 4} * 4 + at % 4, tap = at / 4 % ${R * S};
    ${packed.store("at", w.load(f"tap * {C} + c", inside=f"c < {C}"))};
}

${kernel("depthwise", source, weights, y, items=[prod(grid)], local=[WG])} {
    const int item = get_global_id(0);
    if (item >= ${prod(grid)}) return;
<% n, slice, p, strip = unravel("item", grid) %>
    const int n = ${n}, slice = ${slice}, p = ${p}, q = ${strip} * ${PIXELS};
    const int left = q * ${cols.stride} - ${cols.before};
    ${"float" if real.mixed else real.ctype}4 ${", ".join(f"sum{i} = 0" for i in range(PIXELS))};
    for (int r = 0; r < ${R}; r++) {
        const int row = p * ${rows.stride} + r * ${rows.dilation} - ${rows.before};
        const bool in_rows = row >= 0 && row < ${H};
% for offset in offsets:
<% inside = f"in_rows && left + {offset} >= 0 && left + {offset} < {W}" %>
        const ${real.ctype}4 pixel${offset} = ${source.load(("n", "row", f"left + {offset}", "slice * 4"), 4, aligned=True, inside=inside)};
% endfor
% for s in range(S):
        const ${real.ctype}4 w${s} = ${weights.load(f"((slice * {R} + r) * {S} + {s}) * 4", 4, aligned=True)};
% endfor
% for i in range(PIXELS):
<% products = " + ".join(f"pixel{i * cols.stride + s * cols.dilation} * w{s}" for s in range(S)) %>
        sum${i} += ${real.widen(products, 4) if real.mixed else products};
% endfor
    }
% for i in range(PIXELS):
    if (q + ${i} < ${Q}) ${y.store(("n", "p", f"q + {i}", "slice * 4"), f"sum{i}" if real.mixed else real.widen(f"sum{i}", 4), 4, aligned=True)};
% endfor
}
