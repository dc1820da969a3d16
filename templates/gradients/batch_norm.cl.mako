// Gradient of batch normalisation in three launches: partial sums of dy and of dy * normalised x for each channel,
// their totals, and the gradient of x. SPLIT is the number of partial sums; WG is the work-group size.
<%
splits = max(1, min(SPLIT, count))
partial = plan.scratch("partial", 2 * splits * C)
element = f"j * {C} + c" if inner == 1 else f"(j / {inner} * {C} + c) * {inner} + j % {inner}"
# Neighbouring work-items read neighbouring elements: channels if they come last, and else positions.
channel, split = (f"i % {C}", f"i / {C}") if inner == 1 else (f"i / {splits}", f"i % {splits}")
%>
${kernel("partial_sums", dy, x, mean, variance, partial, items=[splits * C], local=[WG])} {
    const int i = get_global_id(0);
    if (i >= ${splits * C}) return;
    const int c = ${channel}, split = ${split};
    // Scaling comes first, since a device may flush a tiny product that it would have made large again.
    const float centre = mean[c], inverse = rsqrt(variance[c] + ${literal(float(epsilon))});
    float total = 0, moment = 0;
    for (int j = split; j < ${count}; j += ${splits}) {
        const int at = ${element};
        const float slope = ${dy.load("at")};
        total += slope;
        moment += slope * ((${x.load("at")} - centre) * inverse);
    }
    partial[split * ${C} + c] = total;
    partial[(${splits} + split) * ${C} + c] = moment;
}

${kernel("totals", partial, scale_gradient, offset_gradient, items=[C], local=[WG])} {
    const int c = get_global_id(0);
    if (c >= ${C}) return;
    float total = 0, moment = 0;
    for (int split = 0; split < ${splits}; split++) {
        total += partial[split * ${C} + c];
        moment += partial[(${splits} + split) * ${C} + c];
    }
    offset_gradient[c] = total;
    scale_gradient[c] = moment;
}

${kernel("input_gradient", dy, x, scale, mean, variance, scale_gradient, offset_gradient, y, items=[y.size], local=[WG])} {
    const int i = get_global_id(0);
    if (i >= ${y.size}) return;
    const int c = i / ${max(inner, 1)} % ${C};
    const float inverse = rsqrt(variance[c] + ${literal(float(epsilon))});
    float slope = ${dy.load("i")};
% if is_training:
    slope -= (offset_gradient[c] + (${x.load("i")} - mean[c]) * inverse * scale_gradient[c]) / ${count};
% endif
    ${y.store("i", "slope * inverse * scale[c]")};
}
