// Quantises to the grid that spans the tensor. It is cut into at most STRIPS strips, each for a work-group of WG
// work-items that read VEC elements at a time. One launch finds each strip's range; the next joins them and converts.
<%namespace name="exact" file="lib/exact.mako"/>
<%namespace name="teams" file="lib/teams.mako"/>
<%
fold = plan.module("lib/vectors.py").fold_lanes
strip = round_up(max(cdiv(x.size, STRIPS), 1024), VEC * WG)
strips, whole, floats = max(cdiv(x.size, strip), 1), x.size // VEC * VEC, f"float{VEC}"
ranges = plan.scratch("ranges", 2 * strips)
vectors = f"for (int i = first + me * {VEC}; i < min(first + {strip}, {whole}); i += {VEC * WG})"
tail = f"for (int i = max(first, {whole}) + me; i < min(first + {strip}, {x.size}); i += {WG})"

def lower(a, b):
    return f"({a} < {b} ? {a} : {b})"

def higher(a, b):
    return f"({a} > {b} ? {a} : {b})"
%>
${exact.preamble()}
${teams.preamble()}

// The remainder makes the product with the inverse round as a division does.
% for kind in (floats, "float"):
static inline ${kind} stored_${kind}(${kind} value, float step, float inverse, float origin) {
    const ${kind} quotient = value * inverse;
    const ${kind} steps = rint(fma(fma(-quotient, step, value), inverse, quotient)) + origin;
    return steps > 255.0f ? 255.0f : steps > 0.0f ? steps : 0.0f;
}
% endfor

${kernel("find_ranges", x, ranges, items=[strips * WG], local=[WG])} {
    const int first = get_group_id(0) * ${strip}, me = get_local_id(0);
    ${floats} lows = 0, highs = 0;
    ${vectors} {
        const ${floats} values = ${x.load("i", VEC, aligned=True)};
        lows = ${lower("values", "lows")};
        highs = ${higher("values", "highs")};
    }
    ${fold("float", "low", "lows", VEC, lower)}
    ${fold("float", "high", "highs", VEC, higher)}
    ${tail} {
        low = fmin(low, ${x.load("i")});
        high = fmax(high, ${x.load("i")});
    }
    ${teams.combine("low", "float", lower, WG, WG)}
    ${teams.combine("high", "float", higher, WG, WG)}
    if (me == 0) vstore2((float2)(low, high), get_group_id(0), ranges);
}

${kernel("quantize", x, ranges, y, scale, zero, items=[strips * WG], local=[WG])} {
    const int first = get_group_id(0) * ${strip}, me = get_local_id(0);
    float low = 0, high = 0;
    for (int other = me; other < ${strips}; other += ${WG}) {
        low = fmin(low, ranges[2 * other]);
        high = fmax(high, ranges[2 * other + 1]);
    }
    ${teams.combine("low", "float", lower, WG, WG)}
    ${teams.combine("high", "float", higher, WG, WG)}
    const float step = high > low ? divided(high - low, 255.0f) : 1.0f, inverse = divided(1.0f, step);
    const float origin = stored_float(-low, step, inverse, 0);
    ${vectors} {
        ${y.store("i", f"convert_int{VEC}(stored_{floats}({x.load('i', VEC, aligned=True)}, step, inverse, origin))", VEC, aligned=True)};
    }
    ${tail} ${y.store("i", f"(int)stored_float({x.load('i')}, step, inverse, origin)")};
    if (get_global_id(0) == 0) {
        ${scale.store(0, "step")};
        ${zero.store(0, "(int)origin")};
    }
}
