// Elementwise ${problem.op}, with broadcasting. Each work-item maps VEC adjacent elements.
// VEC widens memory accesses; WG is the work-group size.
// Without broadcasting only the length varies, and it is an argument, so one binary serves every shape.
<%! VIEWS = True %>\
<%namespace name="mapping" file="map.mako"/>
<%
vectors = plan.module("lib/vectors.py")
# An op that does not broadcast `b` from the last axis names the shape to read it in as `b_view`.
views = [vectors.reshaped(tensor, context.get(f"{tensor}_view", tensor.shape)) for tensor in inputs]

def compute(index, width):
    return plan.expr([view.load_broadcast(index, y.shape, width, aligned=True) for view in views], width)
%>
${mapping.launch("map", inputs, y, compute, VEC, WG)}
