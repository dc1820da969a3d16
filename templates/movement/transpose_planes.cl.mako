// Transpose of a few planes into pixels, as from NCHW to NHWC, for CPUs. A work-item takes RUN pixels, 16 at a time.
<%
count, pixels, plane = swap.down.extent, swap.across.extent, swap.down.read
runs, extents = cdiv(pixels, RUN), [loop.extent for loop in swap.outer]
%>
${kernel("interleave", x, y, items=[runs * swap.matrices], local=[1])} {
    const uint matrix = (uint)get_global_id(0) / ${runs};
    const int from = ${strided_index("matrix", extents, [loop.read for loop in swap.outer])};
    const int to = ${strided_index("matrix", extents, [loop.write for loop in swap.outer])};
    int pixel = (uint)get_global_id(0) % ${runs} * ${RUN};
    const int end = min(pixel + ${RUN}, ${pixels});
    for (; pixel + 16 <= end; pixel += 16) {
% for index in range(count):
        const ${x.ctype}16 plane${index} = ${x.load(f"from + {index * plane} + pixel", 16)};
% endfor
% for start in range(0, 16 * count, 16):
<% lanes = ", ".join(lane(f"plane{at % count}", at // count, 16) for at in range(start, start + 16)) %>\
        ${y.store(f"to + pixel * {count} + {start}", f"({x.ctype}16)({lanes})", 16)};
% endfor
    }
    for (; pixel < end; pixel++) {
        for (int i = 0; i < ${count}; i++) ${y.store(f"to + pixel * {count} + i", x.load(f"from + i * {plane} + pixel"))};
    }
}
