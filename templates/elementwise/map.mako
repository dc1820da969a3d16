## A launch in which each work-item maps VEC adjacent elements. `compute(index, width)` gives their results.
## The length is an argument, so one binary serves every shape unless `compute` depends on it.
<%def name="launch(entry, sources, target, compute, VEC, WG)">
${kernel(entry, *sources, target, items=[cdiv(target.size, VEC)], local=[WG], n=target.size)} {
    const uint first = get_global_id(0) * ${VEC};
    if (first + ${VEC} <= n) {
        ${target.store("first", compute("first", VEC), VEC, aligned=True)};
    }
% if VEC > 1:
    else {
        #pragma unroll 1
        for (uint i = first; i < n; i++) ${target.store("i", compute("i", 1))};
    }
% endif
}
</%def>
