// Elementwise ${problem.op}, with broadcasting. Each work-item maps VEC adjacent elements.
// VEC widens memory accesses; WG is the work-group size.
// Without broadcasting only the length varies, and it is an argument, so one binary serves every shape.
<%
def read(tensor, index, width):
    # An op that does not broadcast from the last axis names the shape to read `b` in as `b_view`.
    view = context.get(f"{tensor}_view")
    if view is not None:
        tensor = plan.module("lib/vectors.py").reshaped(tensor, view)
    return tensor.load_broadcast(index, y.shape, width, aligned=True)

def apply(index, width):
    return y.store(index, plan.expr([read(tensor, index, width) for tensor in inputs], width), width, aligned=True)
%>
${kernel("map", *inputs, y, items=[cdiv(y.size, VEC)], local=[WG], n=y.size)} {
    const uint first = get_global_id(0) * ${VEC};
    if (first + ${VEC} <= n) {
        ${apply("first", VEC)};
    }
% if VEC > 1:
    else {
        #pragma unroll 1
        for (uint i = first; i < n; i++) ${apply("i", 1)};
    }
% endif
}
