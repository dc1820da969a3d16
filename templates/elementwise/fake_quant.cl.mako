// ${problem.op}: rounds to the nearest multiple of a step, within a range that is moved so that 0 is one.
// VEC widens memory accesses; WG is the work-group size.
<%namespace name="mapping" file="map.mako"/>
<%
vectors = plan.module("lib/vectors.py")
bottom, top = (literal(float(level)) for level in levels)
if bounds:
    fixed = plan.module("elementwise/fake_quant.py").grid(bounds, levels)
    grids = []
else:
    low, high = inputs[1:]
    grids = [vectors.reshaped(plan.packed(name, low.size), low.shape) for name in ("steps", "firsts")]

def compute(index, width):
    if bounds:
        grid = [literal(float(value)) for value in (fixed.step, fixed.first)]
    else:
        grid = [tensor.load_broadcast(index, y.shape, width, aligned=True) for tensor in grids]
    return f"quantise{width}({x.load(index, width, aligned=True)}, {', '.join(grid)})"
%>
% if not bounds:
// OpenCL's division may be 2.5 ulp off. One correction gives the rounded quotient, on which ties depend.
static inline float divide(float a, float b) {
    const float quotient = a / b;
    return quotient + fma(-quotient, b, a) / b;
}

${kernel("nudge", low, high, *grids, items=[low.size], local=[WG], once=True)} {
    const uint i = get_global_id(0);
    if (i >= ${low.size}) return;
    const float step = divide(high[i] - low[i], ${top} - ${bottom});
    const float zero = round(fmin(fmax(${bottom} - divide(low[i], step), ${bottom}), ${top}));
    steps[i] = step;
    firsts[i] = ${bottom} - zero;
}
% endif

% for width in sorted({1, VEC}):
<% floats = vector("float", width) %>
static inline ${floats} quantise${width}(${floats} value, ${floats} step, ${floats} first) {
    const ${floats} position = value / step, last = first + (${top} - ${bottom});
    return step == 0.0f ? 0.0f : floor((position < first ? first : position > last ? last : position) + 0.5f) * step;
}
% endfor

${mapping.launch("fake_quant", [x, *grids], y, compute, VEC, WG)}
