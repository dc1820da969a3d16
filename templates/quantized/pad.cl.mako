// Quantised Pad, which fills with the zero point. A work-item copies VEC adjacent elements; WG is the work-group size.
<%
inside = [f"at{axis} < {x.shape[axis]}" for axis in range(x.rank) if any(paddings[axis])]
index = " + ".join(f"at{axis} * {x.strides[axis]}" for axis in range(x.rank))
%>
${kernel("pad", x, y, items=[y.size // VEC], local=[WG])} {
    const uint i = get_global_id(0) * ${VEC};
    if (i >= ${y.size}) return;
% for axis in range(x.rank):
    const uint at${axis} = i / ${y.strides[axis]} % ${y.shape[axis]} - ${paddings[axis][0]};
% endfor
    const ${vector("int", VEC)} padding = ${fill};
    if (${" && ".join(inside) or "true"}) ${y.store("i", x.load(index, VEC), VEC)};
    else ${y.store("i", "padding", VEC)};
}
