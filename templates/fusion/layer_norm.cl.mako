<%! VIEWS = True %>\
## RMSNorm is the same with the mean taken as 0.
// Normalises each group to mean 0 and variance 1, in three passes: sum, squares about the mean, result.
// The second pass also corrects the mean, so a large common offset costs no accuracy.
// TEAM work-items share a group: more give parallelism when groups are few, and add a reduction in local memory.
// VEC widens memory accesses, along a group or across adjacent groups. WG is the work-group size.
<%namespace name="teams" file="lib/teams.mako"/>
<%
kept = [axis for axis in range(x.rank) if axis not in reduced]
value = vector("float", VEC)
team_count = cdiv(groups, 1 if along else VEC)

def offset(index, axes):
    return strided_index(index, [x.shape[axis] for axis in axes], [x.strides[axis] for axis in axes])

def lanes_added(name):
    return " + ".join(map(lane, [name] * VEC, range(VEC), [VEC] * VEC)) if along else name

statistic = "float" if along else value
# Neighbouring work-items read neighbouring memory, so a team's members are adjacent only if their elements are.
apart = 1 if along else WG // TEAM
%>
<%def name="each_element()">for (int i = member * ${VEC if along else 1}; i < ${count}; i += ${TEAM * (VEC if along else 1)})</%def>
<%def name="share(name)">${teams.combine(name, statistic, "({} + {})".format, TEAM, WG, apart)}</%def>
${teams.preamble() if TEAM > 1 else ""}
${kernel("layer_norm", x, y, items=[cdiv(team_count, WG // TEAM) * WG], local=[WG])} {
    const int slot = get_local_id(0), member = slot / ${apart} % ${TEAM};
    const int team = get_group_id(0) * ${WG // TEAM} + ${f"slot / {TEAM}" if along else f"slot % {apart}"};
% if TEAM > 1:
    // Surplus teams repeat the last one's work, so that they reach every barrier.
    const int group = min(team, ${team_count - 1}) * ${1 if along else VEC};
% else:
    if (team >= ${team_count}) return;
    const int group = team * ${1 if along else VEC};
% endif
    const int start = ${offset("group", kept)};
<% index = f"start + {offset('i', reduced)}" %>
% if centred:
    ${value} sums = 0;
    ${each_element()} sums += ${x.load(index, VEC, aligned=True)};
    ${statistic} sum = ${lanes_added("sums")};
    ${share("sum")}
    const ${statistic} rough_mean = sum / ${count};
% else:
    const ${statistic} rough_mean = 0;
% endif
    ${value} excesses = 0, squares = 0;
    ${each_element()} {
        const ${value} centred = ${x.load(index, VEC, aligned=True)} - rough_mean;
% if centred:
        excesses += centred;
% endif
        squares += centred * centred;
    }
    ${statistic} excess = ${lanes_added("excesses")};
    ${statistic} square = ${lanes_added("squares")};
% if centred:
    ${share("excess")}
% endif
    ${share("square")}
    excess /= ${count};
    const ${statistic} variance = square / ${count} - excess * excess;
    const ${statistic} scale = rsqrt((variance < 0.0f ? 0.0f : variance) + ${literal(float(epsilon))});
% if TEAM > 1:
    if (team >= ${team_count}) return;
% endif
    ${each_element()} {
        const int at = ${index};
        ${y.store("at", f"({x.load('at', VEC, aligned=True)} - rough_mean - excess) * scale", VEC, aligned=True)};
    }
}
