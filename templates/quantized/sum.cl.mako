// Quantised ${problem.op}. A work-item sums VEC adjacent outputs; WG is the work-group size.
<%namespace name="fixed" file="fixedpoint.cl.mako"/>
<%
def offset(index, axes):
    return strided_index(index, tuple(x.shape[axis] for axis in axes), [x.strides[axis] for axis in axes])

kept = [axis for axis in range(x.rank) if axis not in reduced]
%>
${fixed.requantize(requant, VEC)}
${kernel("reduce", x, y, items=[y.size // VEC], local=[WG])} {
    const int i = get_global_id(0) * ${VEC};
    if (i >= ${y.size}) return;
    const int start = ${offset("i", kept)};
    ${vector("int", VEC)} sum = ${-x_zero * count};
% if count:
    for (int j = 0; j < ${count}; j++) sum += ${x.load(f"start + {offset('j', reduced)}", VEC)};
% endif
    ${y.store("i", "requantize(sum, 0)", VEC)};
}
