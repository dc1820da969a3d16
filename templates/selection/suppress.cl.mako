// Non-max suppression. A work-group of TEAM work-items takes one class of one image.
// Each work-item lists its share of the boxes that are still in the running. In each round it drops those that
// overlap the last box chosen and offers its best, and the team takes the best offer, the earliest if several tie.
<%namespace name="exact" file="lib/exact.mako"/>
<%namespace name="order" file="order.mako"/>
<%namespace name="teams" file="lib/teams.mako"/>
<%
running = plan.scratch("running", max(scores.size, 1), "int32")
thresholds = [iou_threshold, *([score_threshold] if score_threshold else [])]
%>
${exact.preamble()}
${teams.preamble()}
${order.define("float")}

static inline float overlap(float4 box, float4 chosen) {
    const float2 low = fmin(box.xy, box.zw), high = fmax(box.xy, box.zw);
    const float2 own_low = fmin(chosen.xy, chosen.zw), own_high = fmax(chosen.xy, chosen.zw);
    const float2 shared = fmax(fmin(high, own_high) - fmax(low, own_low), 0.0f);
    const float2 size = high - low, own_size = own_high - own_low;
    const float common = shared.x * shared.y;
    return common > 0.0f ? divided(common, size.x * size.y + own_size.x * own_size.y - common) : 0.0f;
}

${kernel("suppress", boxes, scores, *thresholds, running, y, count, items=[count.size * TEAM], local=[TEAM])} {
    ${teams.declare("best", "int", TEAM, TEAM)}
    ${teams.declare("winner", "int", TEAM, TEAM)}
    const int row = get_group_id(0), me = get_local_id(0), first_box = row / ${max(classes, 1)} * ${length};
    __global int *mine = running + row * ${length} + me;
    int left = 0, taken = 0, last = -1;
    for (int i = me; i < ${length}; i += ${TEAM}) {
        const float score = ${scores.load(f"row * {length} + i")};
        if (${f"score > {score_threshold.load(0)}" if score_threshold else "!isnan(score)"}) mine[left++ * ${TEAM}] = i;
    }
    while (taken < ${limit}) {
        int offer = INT_MIN, offered = INT_MAX, kept = 0;
        for (int at = 0; at < left; at++) {
            const int i = mine[at * ${TEAM}];
            if (last >= 0) {
                const float4 chosen = ${boxes.load("(first_box + last) * 4", 4, aligned=True)};
                const float4 box = ${boxes.load("(first_box + i) * 4", 4, aligned=True)};
                if (i == last || overlap(box, chosen) > ${iou_threshold.load(0)}) continue;
            }
            mine[kept++ * ${TEAM}] = i;
            const int score = order_of(${scores.load(f"row * {length} + i")});
            offered = score > offer ? i : offered;
            offer = max(offer, score);
        }
        left = kept;
        int best = offer;
        ${teams.combine("best", "int", lambda a, b: f"max({a}, {b})", TEAM, TEAM, declared=True)}
        int winner = offer == best ? offered : INT_MAX;
        ${teams.combine("winner", "int", lambda a, b: f"min({a}, {b})", TEAM, TEAM, declared=True)}
% if TEAM > 1:
        barrier(CLK_LOCAL_MEM_FENCE);
% endif
        if (winner == INT_MAX) break;
        last = winner;
        if (me == 0) ${y.store(f"row * {limit} + taken", "last")};
        taken++;
    }
    for (int slot = taken + me; slot < ${limit}; slot += ${TEAM}) ${y.store(f"row * {limit} + slot", "-1")};
    if (me == 0) ${count.store("row", "taken")};
}
