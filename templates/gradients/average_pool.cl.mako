// Gradient of average pooling: each input gathers its share of the windows that met it. Padding is left out of
// a window's count. WG is the work-group size.
<%namespace name="window" file="window.mako"/>
${kernel("gather", dy, y, items=[y.size], local=[WG])} {
    const int i = get_global_id(0);
    if (i >= ${y.size}) return;
    ${window.input_position("i")}
    float sum = 0;
<%window:each_window>
    const int top = row - r, left = col - s;
    const int count = (min(top + ${R}, ${H}) - max(top, 0)) * (min(left + ${S}, ${W}) - max(left, 0));
    sum += ${dy.load(window.output_index("c"))} / count;
</%window:each_window>
    ${y.store("i", "sum")};
}
