// Gradient of max pooling. One launch finds the tap that won each window, the first among equals; in a second,
// each input gathers from the windows that it won, so there are no atomics. WG is the work-group size.
<%namespace name="window" file="window.mako"/>
<%namespace name="sliding" file="lib/sliding.mako"/>
<% winners = plan.scratch("winners", dy.size, "uint8" if R * S <= 256 else "int32") %>
${kernel("find_winners", x, winners, items=[dy.size], local=[WG])} {
    const int i = get_global_id(0);
    if (i >= ${dy.size}) return;
    ${sliding.output_position("i")}
    const int top = p * ${rows.stride} - ${rows.before}, left = q * ${cols.stride} - ${cols.before};
    float best = 0;
    int winner = -1;
    for (int row = max(top, 0); row < min(top + ${R}, ${H}); row++) {
        for (int col = max(left, 0); col < min(left + ${S}, ${W}); col++) {
            const float value = ${x.load(sliding.input_index("row", "col", "k"))};
            if (winner < 0 || best < value) {
                best = value;
                winner = (row - top) * ${S} + col - left;
            }
        }
    }
    ${winners.store("i", "winner")};
}

${kernel("gather", winners, dy, y, items=[y.size], local=[WG])} {
    const int i = get_global_id(0);
    if (i >= ${y.size}) return;
    ${window.input_position("i")}
    float sum = 0;
<%window:each_window>
    const int at = ${window.output_index("c")};
    if (${winners.load("at")} == r * ${S} + s) sum += ${dy.load("at")};
</%window:each_window>
    ${y.store("i", "sum")};
}
