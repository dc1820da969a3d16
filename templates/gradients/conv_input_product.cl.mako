// Gradient of a convolution's input as a matrix product, with that product's tunables. At stride 1 it is a
// convolution of dy. Otherwise the product gives each tap's share of each pixel, and a second launch adds them up.
<%namespace name="window" file="window.mako"/>
% if not staged:
${window.product(y)}
% else:
<% shares = plan.scratch("shares", staged) %>
${window.product(shares)}

${kernel("add_shares", shares, y, items=[y.size], local=[min(64, device.max_work_group)])} {
    const int i = get_global_id(0);
    if (i >= ${y.size}) return;
    ${window.input_position("i")}
    float sum = 0;
<%window:each_window>
    sum += ${shares.load(f"(((n * {P} + p) * {Q} + q) * {R * S} + r * {S} + s) * {C} + c")};
</%window:each_window>
    ${y.store("i", "sum", column="c")};
}
% endif
