## What comes before and after the sums of a product.

## C for what row `m` of x is multiplied by before its gain, when one work-item reads the whole row.
<%def name="define_norm(width)">\
static inline float norm_factor(__global const ${x.storage} *${x}, int m) {
    ${vector("float", width)} squares = 0;
    for (int k = 0; k < ${K}; k += ${width}) {
        const ${vector("float", width)} value = ${x.load(f"m * {K} + k", width, True)};
        squares += value * value;
    }
    return ${factor(" + ".join(lane("squares", i, width) for i in range(width)))};
}
</%def>

<%def name="factor(squares)" filter="trim">
rsqrt((${squares}) * ${literal(1 / K)} + ${literal(epsilon)})
</%def>

<%def name="gated(gate, value)" filter="trim">
${gate} / (1 + exp(-${gate})) * ${value}
</%def>

## The pairs in the vector variable `value`, rotated by the tables at `index`.
<%def name="turned(value, width, index)" filter="trim">
<% partners = ", ".join(f"-{lane(value, e + 1, width)}, {lane(value, e, width)}" for e in range(0, width, 2)) %>
${value} * ${cosines.load(index, width, True)} + (${vector("float", width)})(${partners}) * ${sines.load(index, width, True)}
</%def>

## Stores the vector variable `value` in row m, from column n on, up to the row's end. n is a multiple of `width`.
<%def name="put(value, width, m, n)">\
% if N % width == 0:
if (${n} < ${N}) ${y.store(f"({m}) * {N} + {n}", value, width, True, n)};
% else:
if (${n} + ${width} <= ${N}) ${y.store(f"({m}) * {N} + {n}", value, width, False, n)};
else if (${n} < ${N}) {
    % for index in range(N % width):
    ${y.store(f"({m}) * {N} + {n} + {index}", lane(value, index, width), column=f"{n} + {index}")};
    % endfor
}
% endif
</%def>

## Adds up the `count` shares of each sum in the local array parts[row][share][column], and stores the panel's outputs.
## This is work-item `me` of the panel's `group`. If `normed`, column 32 has the shares of the row's squares.
<%def name="finish(rows, count, group, normed=False)">\
    for (int i = me; i < ${rows * packing.outputs}; i += ${group}) {
        const int row = i / ${packing.outputs}, own = i % ${packing.outputs}, m = m0 + row, n = panel * ${packing.outputs} + own;
        if (m >= ${M} || n >= ${N}) continue;
        float sum = 0, other_sum = 0, square_sum = 0;
        #pragma unroll ${min(count, 32)}
        for (int share = 0; share < ${count}; share++) {
            sum += parts[row][share][own];
% if up or cosines:
            other_sum += parts[row][share][${"own + 16" if up else "own ^ 1"}];
% endif
% if normed:
            square_sum += parts[row][share][32];
% endif
        }
% if normed:
        const float factor = ${factor("square_sum")};
        sum *= factor;
        other_sum *= factor;
% endif
% if up:
        sum = ${gated("sum", "other_sum")};
% elif cosines:
        sum = sum * ${cosines.load(f"m * {N} + n")} + (own % 2 ? other_sum : -other_sum) * ${sines.load(f"m * {N} + n")};
% endif
        ${y.store(f"m * {N} + n", "sum", column="n")};
    }
</%def>
