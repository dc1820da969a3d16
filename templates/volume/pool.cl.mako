// 3-D pooling. A work-item takes up to VEC channels of one output pixel; WG is the work-group size.
<%namespace name="tile" file="lib/row_tile.mako"/>
<%namespace name="walk" file="walk.mako"/>
<%
channels, largest = max(y.shape[4], 1), problem.op == "MaxPool3D"
width = tile.module.vector_width(VEC, channels)
%>
${kernel("pool3d", x, y, items=[y.size // width], local=[WG])} {
    if (get_global_id(0) >= ${y.size // width}) return;
    const int to = get_global_id(0) * ${width}, pixel = to / ${channels};
    ${vector("float", width)} pooled = ${"-INFINITY" if largest else 0};
    int count = 0;
    for (int tap = 0; tap < ${prod(ksize)}; tap++) {
        ${walk.locate("pixel")}
        if (!inside) continue;
        const ${vector("float", width)} value = ${x.load(f"from + to % {channels}", width, aligned=True)};
        pooled = ${"value > pooled || isnan(value) ? value : pooled" if largest else "pooled + value"};
        count++;
    }
    ${y.store("to", "pooled" if largest else "pooled / (float)count", width, aligned=True)};
}
