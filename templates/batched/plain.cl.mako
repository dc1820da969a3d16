// A sum of products over any axes, one work-item an output element. WG is the work-group size.
<%
factors = [plan.tensors[name] for name in operands]

def offset(index, axes, side):
    return strided_index(index, [axis.extent for axis in axes], [axis.reads[side] for axis in axes])
%>
${kernel("contract", *factors, y, items=[y.size], local=[WG])} {
    const int i = get_global_id(0);
    if (i >= ${y.size}) return;
    ${y.ctype} sum = 0;
% if K:
% for side, factor in enumerate(factors):
    const int ${factor}_start = ${offset("i", kept, side)};
% endfor
    for (int k = 0; k < ${K}; k++) {
        sum += ${" * ".join(factor.load(f"{factor}_start + {offset('k', summed, side)}") for side, factor in enumerate(factors))};
    }
% endif
    ${y.store("i", "sum")};
}
