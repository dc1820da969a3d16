// ${problem.op} in one pass: a team of work-items holds a row in registers, and shares its maximum and its sum.
// What does not fit is read twice, first with a running maximum.
//
//     a row:  | held: HELD turns of the team | streamed: STREAMED turns at a time ... |
//     a turn: | a vector for member 0 | for member 1 | ... |
//
// VEC widens memory accesses. HOLD is how many elements each work-item aims to hold: more puts more loads in flight
// and makes teams smaller, and fewer leaves room for more work-groups. Small teams share a work-group of WG.
<%! VIEWS = True %>\
<%namespace name="teams" file="/lib/teams.mako"/>
<%
vectors, row = plan.module("lib/vectors.py"), plan.module("softmax/teams.py").share(length, device, VEC, HOLD, WG)
fmax, add, logarithm = "fmax({}, {})".format, "({} + {})".format, problem.op == "LogSoftmax"
exp = "exp" if logarithm else plan.exp(row.width)
%>
${teams.preamble()}
#define LENGTH ${length}
#define TURN ${row.team * row.width}
#define HELD ${row.held}
#define STREAMED ${row.streamed}
typedef ${vector("float", row.width)} floats;

// Past the row's end, values are -INFINITY. Loads are clamped and masked, so that no branch comes between them.
<%def name="load(values, count, start)">
    #pragma unroll
    for (int turn = 0; turn < ${count}; turn++)
        ${values}[turn] = ${x.load(f"origin + min({start} + turn * TURN, LENGTH - {row.width})", row.width, aligned=True)};
    #pragma unroll
    for (int turn = 0; turn < ${count}; turn++) ${values}[turn] = ${start} + turn * TURN < LENGTH ? ${values}[turn] : -INFINITY;
</%def>
static inline float largest_lane(floats value) {
    ${vectors.fold_lanes("float", "result", "value", row.width, fmax)}
    return result;
}

static inline float sum_of_lanes(floats value) {
    ${vectors.fold_lanes("float", "result", "value", row.width, add)}
    return result;
}

${kernel("softmax", x, y, items=[rows * row.team], local=[row.group])} {
    // Teams past the last row repeat it, so that they reach the barriers, and store nothing.
    const int origin = min((int)(get_global_id(0) / ${row.team}), ${rows - 1}) * LENGTH;
    const int first = get_local_id(0) % ${row.team} * ${row.width};
    // Starting above -INFINITY keeps a masked stretch from giving NaN. A NaN reaches every output through the sum.
    floats tops = -FLT_MAX, totals = 0;
% if row.streamed:
    floats part[STREAMED];
    float streamed_top = -FLT_MAX;
    for (int start = first + HELD * TURN; start < LENGTH; start += STREAMED * TURN) {
        ${load("part", "STREAMED", "start")}
        #pragma unroll
        for (int turn = 0; turn < STREAMED; turn++) tops = fmax(tops, part[turn]);
        const float peak = largest_lane(tops);
        totals *= exp(streamed_top - peak);
        #pragma unroll
        for (int turn = 0; turn < STREAMED; turn++) totals += ${exp}(part[turn] - peak);
        streamed_top = peak;
    }
% endif
    floats held[HELD];
    ${load("held", "HELD", "first")}
    #pragma unroll
    for (int turn = 0; turn < HELD; turn++) tops = fmax(tops, held[turn]);
    float top = largest_lane(tops);
    ${teams.combine("top", "float", fmax, row.team, row.group)}

% if row.streamed:
    totals *= exp(streamed_top - top);
% endif
    #pragma unroll
    for (int turn = 0; turn < HELD; turn++) {
        const floats power = ${exp}(held[turn] - top);
        held[turn] = ${"held[turn] - top" if logarithm else "power"};
        totals += power;
    }
    float total = sum_of_lanes(totals);
    ${teams.combine("total", "float", add, row.team, row.group)}

    if (get_global_id(0) >= ${rows * row.team}) return;
    const float ${"log_total = log(total)" if logarithm else "scale = 1.0f / total"};
    #pragma unroll
    for (int turn = 0; turn < HELD; turn++) {
        const int column = first + turn * TURN;
        const floats result = ${"held[turn] - log_total" if logarithm else "held[turn] * scale"};
        if (column < LENGTH) ${y.store("origin + column", "result", row.width, aligned=True, column="column")};
    }
% if row.streamed:
    // Backwards: what was read last is the likeliest to be in the cache still.
    const int last = HELD * TURN + (LENGTH - 1 - HELD * TURN) / (STREAMED * TURN) * (STREAMED * TURN);
    for (int start = first + last; start >= HELD * TURN; start -= STREAMED * TURN) {
        ${load("part", "STREAMED", "start")}
        #pragma unroll
        for (int turn = 0; turn < STREAMED; turn++) {
            const int column = start + turn * TURN;
            const floats result = ${"(part[turn] - top) - log_total" if logarithm else f"{exp}(part[turn] - top) * scale"};
            if (column < LENGTH) ${y.store("origin + column", "result", row.width, aligned=True, column="column")};
        }
    }
% endif
}
