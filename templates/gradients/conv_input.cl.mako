// Gradient of a convolution's input, also known as transposed convolution. A work-item owns one input element and
// gathers from the windows that met it, so there are no atomics. WG is the work-group size.
<%namespace name="window" file="window.mako"/>
<% filters = K // groups %>
${kernel("input_gradient", w, dy, y, items=[y.size], local=[WG])} {
    const int i = get_global_id(0);
    if (i >= ${y.size}) return;
    ${window.input_position("i")}
    const int first_filter = c / ${depth} * ${filters};
    float sum = 0;
<%window:each_window>
    const int tap = ((r * ${S} + s) * ${depth} + c % ${depth}) * ${K};
    for (int k = first_filter; k < first_filter + ${filters}; k++) {
        sum += ${dy.load(window.output_index("k"))} * ${w.load("tap + k")};
    }
</%window:each_window>
    ${y.store("i", "sum")};
}
