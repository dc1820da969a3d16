// Quantised ${problem.op}. A work-item pools VEC adjacent channels of one pixel; WG is the work-group size.
<% ints, average = vector("int", VEC), problem.op == "AvgPool" %>
${kernel("pool", x, y, items=[y.size // VEC], local=[WG])} {
    const int i = get_global_id(0) * ${VEC};
    if (i >= ${y.size}) return;
    const int c = i % ${C}, n = i / ${C * Q * P};
    const int top = i / ${C * Q} % ${P} * ${rows.stride} - ${rows.before}, bottom = min(top + ${R}, ${H});
    const int left = i / ${C} % ${Q} * ${cols.stride} - ${cols.before}, right = min(left + ${S}, ${W});
    ${ints} result = ${0 if average else -128};
    for (int row = max(top, 0); row < bottom; row++) {
        for (int col = max(left, 0); col < right; col++) {
            const ${ints} value = ${x.load(f"((n * {H} + row) * {W} + col) * {C} + c", VEC)};
            result = ${"result + value" if average else "max(result, value)"};
        }
    }
% if average:
    const int count = (bottom - max(top, 0)) * (right - max(left, 0));
    result = (result > 0 ? result + count / 2 : result - count / 2) / count;
% endif
    ${y.store("i", f"clamp(result, ({ints})({limits[0]}), ({ints})({limits[1]}))", VEC)};
}
