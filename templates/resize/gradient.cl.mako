// Gradient of a resize. A work-item owns up to VEC channels of one pixel of the original image, and visits the
// outputs that took from it, so there are no atomics. WG is the work-group size.
<%namespace name="places" file="places.mako"/>
<%
width = next(width for width in (16, 8, 4, 2, 1) if width <= VEC and C % width == 0)
blends = "x" in plan.tensors
%>
<%def name="skip_others(name, index, pixel, axis)">
% if "x" in plan.tensors:
    ${places.neighbours(name, index, axis)}
    if (${name}0 != ${pixel} && ${name}1 != ${pixel}) continue;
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
        ${skip_others("row", "p", "h", rows)}
        ${places.takers("q", "w", cols)} {
            ${skip_others("col", "q", "w", cols)}
            ${vector("float", width)} part = ${dy.load(f"((n * {P} + p) * {Q} + q) * {C} + c", width, aligned=True)};
% for name, pixel in (("row", "h"), ("col", "w")) if blends else ():
            part = (${name}0 == ${pixel} ? (1 - ${name}_share) * part : 0) + (${name}1 == ${pixel} ? ${name}_share * part : 0);
% endfor
            sum += part;
        }
    }
    ${y.store("i", "sum", width, aligned=True)};
}
