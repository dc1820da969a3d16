// Gradient of a resize. A work-item owns up to VEC channels of one pixel of the original image, and visits the
// outputs that took from it, so there are no atomics. WG is the work-group size.
<%namespace name="places" file="places.mako"/>
<%
width = next(width for width in (16, 8, 4, 2, 1) if width <= VEC and C % width == 0)
blends = "x" in plan.tensors
%>
<%def name="weigh(name, index, pixel, axis)">
% if "x" in plan.tensors:
    ${places.neighbours(name, index, axis)}
    if (${name}0 != ${pixel} && ${name}1 != ${pixel}) continue;
    const float ${name}_weight = (${name}0 == ${pixel} ? 1 - ${name}_share : 0) + (${name}1 == ${pixel} ? ${name}_share : 0);
% else:
    if (${places.nearest(index, axis)} != ${pixel}) continue;
% endif
</%def>
${kernel("resize_gradient", dy, y, items=[y.size // width], local=[WG])} {
    if (get_global_id(0) >= ${y.size // width}) return;
    const int i = get_global_id(0) * ${width};
    const int c = i % ${C}, w = i / ${C} % ${W}, h = i / ${C * W} % ${H}, n = i / ${C * W * H};
    ${vector("float", width)} sum = 0;
    ${places.takers("p", "h", rows)} {
        ${weigh("row", "p", "h", rows)}
        ${places.takers("q", "w", cols)} {
            ${weigh("col", "q", "w", cols)}
            sum += ${"row_weight * col_weight * " if blends else ""}${dy.load(f"((n * {P} + p) * {Q} + q) * {C} + c", width, aligned=True)};
        }
    }
    ${y.store("i", "sum", width, aligned=True)};
}
