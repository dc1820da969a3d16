## A team is a power of two of a work-group's work-items that combine their values.
## Every work-item of the group must reach `combine`, so none may return before it.
## Work-groups have one dimension, and their sub-groups are taken to be runs of neighbours, of any size.
<%namespace name="subgroups" file="subgroups.mako"/>

## Goes before the kernels that use `combine`, once.
<%def name="preamble()">
% if device.sm:
${subgroups.warp_exchange()}\
% elif device.sub_groups:
${subgroups.portable()}
% endif
</%def>

<%def name="_butterfly(name, ctype, function, size)">
    #pragma unroll
    for (int mask = ${size // 2}; mask; mask /= 2) {
% if ctype == "long":
        const ${ctype} other = upsample(exchange((int)(${name} >> 32), mask), (uint)exchange((int)${name}, mask));
% else:
        const ${ctype} other = as_${ctype}(exchange(as_int(${name}), mask));
% endif
        ${name} = ${function(name, "other")};
    }
</%def>

<%!
SCALARS = ("float", "int", "long")
# What sub-groups can do without shuffles, by the C that a `function` gives for a and b.
REDUCTIONS = {"(a + b)": "subgroup_add", "fmax(a, b)": "subgroup_max", "max(a, b)": "subgroup_max", "min(a, b)": "subgroup_min"}

def by_warps(device, ctype, group, spacing):
    return device.sm and spacing == 1 and group % 32 == 0 and ctype in SCALARS
%>
## Each run of `lanes` work-items lies in one sub-group and one team. It combines first, and then the runs do.
<%def name="_by_subgroups(name, ctype, function, team, reduction)">
    {
        const uint me = get_local_id(0), size = subgroup_max_size();
% if reduction:
        const uint lanes = ${team} % size ? 1 : size;
        if (lanes > 1) ${name} = ${reduction}(${name});
% else:
        const uint lanes = min(size & -size, ${team}u);
        for (uint mask = lanes / 2; mask; mask /= 2) {
    % if ctype == "long":
            const long other = upsample(subgroup_shuffle_xor((int)(${name} >> 32), mask), subgroup_shuffle_xor((uint)${name}, mask));
    % else:
            const ${ctype} other = subgroup_shuffle_xor(${name}, mask);
    % endif
            ${name} = ${function(name, "other")};
        }
% endif
        if (me % lanes == 0) ${name}_of_item[me / lanes] = ${name};
        barrier(CLK_LOCAL_MEM_FENCE);
        const uint runs = ${team} / lanes, first_run = me / ${team} * runs;
        ${name} = ${name}_of_item[first_run];
        for (uint run = 1; run < runs; run++) {
            const ${ctype} other = ${name}_of_item[first_run + run];
            ${name} = ${function(name, "other")};
        }
    }
</%def>

## The local memory of a `combine`. It must stand in the kernel's outermost scope.
<%def name="declare(name, ctype, team, group, spacing=1)" filter="trim" buffered="True">
% if not by_warps(device, ctype, group, spacing):
    __local ${ctype} ${name}_of_item[${group}];
% elif team > 32:
    __local ${ctype} ${name}_of_warp[${group // 32}];
% endif
</%def>

## Leaves the team's combined `name` in each member. Members are `spacing` apart in a group of `group` work-items.
<%def name="combine(name, ctype, function, team, group, spacing=1, declared=False)">
<%
shuffles = subgroups.attr.has_shuffles(device)
reduction = None if shuffles or ctype == "long" else REDUCTIONS.get(function("a", "b"))
%>\
% if team == 1:
% elif by_warps(device, ctype, group, spacing):
    ${_butterfly(name, ctype, function, min(team, 32))}
    % if team > 32:
    ${"" if declared else declare(name, ctype, team, group, spacing)}
    if (get_local_id(0) % 32 == 0) ${name}_of_warp[get_local_id(0) / 32] = ${name};
    barrier(CLK_LOCAL_MEM_FENCE);
    ${name} = ${name}_of_warp[get_local_id(0) / ${team} * ${team // 32} + get_local_id(0) % ${team // 32}];
    ${_butterfly(name, ctype, function, team // 32)}
    % endif
% elif device.sub_groups and not device.sm and spacing == 1 and ctype in SCALARS and (shuffles or reduction):
    ${"" if declared else declare(name, ctype, team, group, spacing)}
    ${_by_subgroups(name, ctype, function, team, reduction)}
% else:
    ${"" if declared else declare(name, ctype, team, group, spacing)}
    {
        const uint me = get_local_id(0), place = me / ${spacing} % ${team};
        ${name}_of_item[me] = ${name};
        barrier(CLK_LOCAL_MEM_FENCE);
        for (uint reach = ${team // 2}; reach; reach /= 2) {
            if (place < reach) {
                const ${ctype} mine = ${name}_of_item[me], other = ${name}_of_item[me + reach * ${spacing}];
                ${name}_of_item[me] = ${function("mine", "other")};
            }
            barrier(CLK_LOCAL_MEM_FENCE);
        }
        ${name} = ${name}_of_item[me - place * ${spacing}];
    }
% endif
</%def>
