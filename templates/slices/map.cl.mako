// Elementwise ${problem.op} on four-channel slices, with broadcasting. Constants and inputs of a lower rank are dense.
<%namespace name="pixels" file="pixels.mako"/>
<% operands = [tensor.load_broadcast(("n", "p", "q", "c"), y.shape, 4, aligned=True) for tensor in inputs] %>
<%pixels:each_pixel entry="map" sources="${inputs}">
    const float4 value = ${plan.expr(operands, 4)};
</%pixels:each_pixel>
