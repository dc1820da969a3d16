// Flat copy, for ops that change only a shape. BYTES is what a work-item moves; WG is the work-group size.
// The length is an argument, so one binary serves every shape.
<%
bits = plan.module("movement/bits.py").Bits(y)
width = bits.lanes(BYTES)
%>
${kernel("copy", x, y, items=[cdiv(y.size, width)], local=[WG], n=y.size)} {
    const uint first = get_global_id(0) * ${width};
    if (first + ${width} <= n) {
        ${bits.store(y, "first", bits.load(x, "first", width), width)};
    } else {
        for (uint i = first; i < n; i++) ${bits.store(y, "i", bits.load(x, "i"))};
    }
}
