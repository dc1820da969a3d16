// Quantised ${problem.op}, with broadcasting. Each work-item maps VEC adjacent elements; WG is the work-group size.
<%namespace name="fixed" file="fixedpoint.cl.mako"/>
<%
ints, whole = vector("int", VEC), y.size // VEC * VEC
formula = {"AddV2": "a + b", "Sub": "a - b", "SquaredDifference": "(a - b) * (a - b)"}.get(problem.op, "a * b")
sign = {"a + b": 1, "a - b": -1}.get(formula)
line = sign and plan.module("quantized/binary.py").straight_line(sign, a.dtype, a_zero, b_zero, aligned, requant)

def combined(index, width):
    operands = [tensor.load_broadcast(index, y.shape, width, aligned=True) for tensor in (a, b)]
    return f"combine({', '.join(operands)})" if width == VEC else f"combine(({ints})({operands[0]}), ({ints})({operands[1]})).s0"
%>
% if line:
// This gives what the three rescalings do, for every two stored values.
static inline ${ints} combine(${ints} a, ${ints} b) {
    return clamp((a * ${line[0]} + b * ${line[1]} + ${line[2]}) >> ${line[3]}, (${ints})(${requant.low}), (${ints})(${requant.high}));
}
% else:
${fixed.requantize(requant, VEC)}
static inline ${ints} combine(${ints} a, ${ints} b) {
    a -= ${a_zero};
    b -= ${b_zero};
% if aligned:
    a = ${fixed.call(aligned[0], f"a * {2**headroom}", VEC)};
    b = ${fixed.call(aligned[1], f"b * {2**headroom}", VEC)};
% endif
% if slope:
    const ${ints} steps = ${fixed.call(slope, "a", VEC)};
    return a < 0 ? requantize(${formula}, 0) : ${fixed.stored(requant, "steps", VEC)};
% else:
    return requantize(${formula}, 0);
% endif
}
% endif

${kernel("binary", a, b, y, items=[cdiv(y.size, VEC)], local=[WG])} {
    const int first = get_global_id(0) * ${VEC};
% if whole:
    if (first < ${whole}) {
        ${y.store("first", combined("first", VEC), VEC, aligned=True)};
    }
% endif
% if whole < y.size:
    for (int i = first; first == ${whole} && i < ${y.size}; i++) {
        ${y.store("i", combined("i", 1))};
    }
% endif
}
