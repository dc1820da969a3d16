// A mixed-radix FFT, in Stockham's order, which needs no reordering. Each factor of the length, up to RADIX where it
// can be, is a launch that joins that many transforms of `done` points into one. A work-item sums one point.
// WG is the work-group size.
<%
factors = plan.module("fourier/op.py").radices(length, RADIX)
turns = plan.packed("turns", 2 * length)
stages = [plan.scratch(f"stage{side}", max(2 * rows * length, 1)) for side in range(min(len(factors) - 1, 2))]
%>
// The roots of unity. Angles are folded into an eighth of a turn, so the symmetries of the circle hold exactly.
${kernel("roots", turns, items=[length], local=[WG], once=True)} {
    const int i = get_global_id(0);
    if (i >= ${length}) return;
    const int quarter = 4u * i / ${length}, rest = 4u * i % ${length}, folded = min(rest, ${length} - rest);
    const float angle = folded / ${2 * length}.0f;
    float2 root = (float2)(cospi(angle), sinpi(angle));
    if (2 * rest == ${length}) root = M_SQRT1_2_F;
    if (folded != rest) root = root.yx;
    for (int turn = 0; turn < quarter; turn++) root = (float2)(-root.y, root.x);
    ${turns.store("2 * i", "root" if inverse else "(float2)(root.x, -root.y)", 2, aligned=True)};
}

% for level, radix in enumerate(factors):
<%
done, last = prod(factors[:level]), level == len(factors) - 1
source, target = stages[(level - 1) % 2] if level else x, y if last else stages[level % 2]
points = bins if last else length
%>
${kernel(f"join{level}", source, turns, target, items=[rows * points], local=[WG])} {
    const int i = get_global_id(0);
    if (i >= ${rows * points}) return;
    const int point = i % ${points}, step = point % ${done * radix} * ${length // (done * radix)};
    int from = i / ${points} * ${length} + point / ${done * radix} * ${done} + point % ${done}, turn = 0;
    float2 sum = 0;
    for (int part = 0; part < ${radix}; part++, from += ${length // radix}) {
        const float2 root = ${turns.load("2 * turn", 2, aligned=True)};
    % if source is x and x.shape[-1] == 1:
        sum += ${x.load("from")} * root;
    % else:
        const float2 value = ${source.load("2 * from", 2, aligned=True)};
        sum += value.x * root + value.y * (float2)(-root.y, root.x);
    % endif
        turn += step - (turn + step >= ${length} ? ${length} : 0);
    }
    ${target.store("2 * i", f"sum / {length}.0f" if last and inverse else "sum", 2, aligned=True)};
}

% endfor
