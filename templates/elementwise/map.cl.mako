// Elementwise ${problem.op}, with broadcasting. Each work-item maps VEC adjacent elements.
// VEC widens memory accesses; WG is the work-group size.
// Without broadcasting only the length varies, and it is an argument, so one binary serves every shape.
<%
def apply(index, width):
    operands = [tensor.load_broadcast(index, y.shape, width, aligned=True) for tensor in inputs]
    return y.store(index, plan.expr(operands, width), width, aligned=True)
%>
${kernel("map", *inputs, y, items=[cdiv(y.size, VEC)], local=[WG], n=y.size)} {
    const uint first = get_global_id(0) * ${VEC};
    if (first + ${VEC} <= n) {
        ${apply("first", VEC)};
    }
% if VEC > 1:
    else {
        for (uint i = first; i < n; i++) ${apply("i", 1)};
    }
% endif
}
