// Rotates pairs of elements. A work-item takes up to VEC pairs; WG is the work-group size.
<%
width = common_factor(VEC, half, source.run)
vec, apart = vector("float", width), width if interleaved else half
%>
<%def name="swapped(value, width)">(float${width})(${", ".join(f"-{value}.s{e + 1:x}, {value}.s{e:x}" for e in range(0, width, 2))})</%def>
${kernel("rotate_pairs", x, cosines, sines, y, items=[y.size // (2 * width)], local=[WG])} {
    if (get_global_id(0) >= ${y.size // (2 * width)}) return;
    const uint i = get_global_id(0), row = i / ${half // width}, column = i % ${half // width} * ${2 * width if interleaved else width};
    const uint from = ${source.start} + ${strided_index("row", source.shape[:-1], source.strides[:-1])} + column;
    const uint to = row * ${2 * half} + column;
    const ${vec} own[2] = {${x.load("from", width, True)}, ${x.load(f"from + {apart}", width, True)}};
% if interleaved and width > 1:
    const ${vec} partner[2] = {${swapped("own[0]", width)}, ${swapped("own[1]", width)}};
% else:
    const ${vec} partner[2] = {-own[1], own[0]};
% endif
    #pragma unroll
    for (int n = 0; n < 2; n++) {
        const uint at = to + n * ${apart};
        ${y.store("at", f"own[n] * {cosines.load_broadcast('at', y.shape, width, True)} + partner[n] * {sines.load_broadcast('at', y.shape, width, True)}", width, True)};
    }
}
