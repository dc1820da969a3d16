// LayerNorm and RMSNorm over adjacent elements, for GPUs. A team holds its row in registers, so it reads it once.
// HOLD: the most vectors that a work-item holds; fewer make larger teams. WG is the work-group size.
<%! VIEWS = True %>\
<%! from math import gcd %>
<%namespace name="teams" file="lib/teams.mako"/>
<%
vectors = plan.module("lib/vectors.py")
width = gcd(16 // x.itemsize, count)
team = min(vectors.power_of_two(cdiv(count // width, HOLD)), WG)
vec, held = vector("float", width), cdiv(count // width, team)
%>
## Declares `name` as the sum of `term` over the row. The term may use values[i].
<%def name="total(name, term, team, held, width)">
${vector("float", width)} ${name}_lanes = 0;
#pragma unroll
for (int i = 0; i < ${held}; i++) {
    if (member + i * ${team} < ${count // width}) ${name}_lanes += ${term};
}
${plan.module("lib/vectors.py").fold_lanes("float", name, f"{name}_lanes", width, "{} + {}".format)}
${teams.combine(name, "float", "({} + {})".format, team, WG)}
</%def>
${teams.preamble()}
${kernel("normalise_rows", x, y, items=[groups * team], local=[WG])} {
    // Surplus teams repeat the last row, so that they reach every barrier.
    const uint member = get_local_id(0) % ${team}, row = get_global_id(0) / ${team};
    const int start = min(row, ${unsigned(groups - 1)}) * ${count};
    ${vec} values[${held}];
    #pragma unroll
    for (int i = 0; i < ${held}; i++) values[i] = ${x.load(f"start + min(member + i * {team}, {count // width - 1}u) * {width}", width, True)};
% if centred:
    ${total("sum", "values[i]", team, held, width)}
    #pragma unroll
    for (int i = 0; i < ${held}; i++) values[i] -= sum * ${literal(1 / count)};
    // The rest of the mean, so that a large common offset costs no accuracy.
    ${total("excess", "values[i]", team, held, width)}
    excess *= ${literal(1 / count)};
% else:
    const float excess = 0;
% endif
    ${total("square", "values[i] * values[i]", team, held, width)}
    const float variance = square * ${literal(1 / count)} - excess * excess;
    const float scale = rsqrt((variance < 0.0f ? 0.0f : variance) + ${literal(float(epsilon))});
    #pragma unroll
    for (int i = 0; i < ${held}; i++) {
        const int column = (member + i * ${team}) * ${width};
        if (row < ${groups} && column < ${count})
            ${y.store("start + column", "(values[i] - excess) * scale", width, True, "column" if x.shape[-1] == count else None)};
    }
}
