// ${problem.op} on four-channel slices, over rows and columns. The window is clipped to the input.
<%namespace name="pixels" file="pixels.mako"/>
<% averages = "lowest" not in context.keys() %>
<%pixels:each_pixel entry="pool" sources="${[x]}">
    const int top = p * ${rows.stride} - ${rows.before}, left = q * ${cols.stride} - ${cols.before};
    const int first_row = max(top, 0), end_row = min(top + ${R}, ${H});
    const int first_col = max(left, 0), end_col = min(left + ${S}, ${W});
    float4 value = ${"0.0f" if averages else literal(context["lowest"])};
    for (int row = first_row; row < end_row; row++) {
        for (int col = first_col; col < end_col; col++) {
            const float4 pixel = ${x.load(("n", "row", "col", "c"), 4, aligned=True)};
            value = ${"value + pixel" if averages else "fmax(value, pixel)"};
        }
    }
% if averages:
    value /= (float)((end_row - first_row) * (end_col - first_col));
% endif
</%pixels:each_pixel>
