## A team is a power of two of a work-group's work-items that combine their values.
## Every work-item of the group must reach `combine`, so none may return before it.

## Goes before the kernels that use `combine`, once.
<%def name="preamble()">
% if device.sm:
// The value held by the work-item whose place in the warp differs in the bits of `mask`.
static inline int exchange(int value, int mask) {
    int other;
    asm volatile("shfl.sync.bfly.b32 %0, %1, %2, 0x1f, 0xffffffff;" : "=r"(other) : "r"(value), "r"(mask));
    return other;
}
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
def by_warps(device, ctype, group, spacing):
    return device.sm and spacing == 1 and group % 32 == 0 and ctype in ("float", "int", "long")
%>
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
