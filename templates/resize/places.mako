## Where an output falls on an axis of the input, in TensorFlow's float32 arithmetic.

## Declares NAME0 and NAME1, the pixels before and after output `index`, and NAME_share, the weight of NAME1.
<%def name="neighbours(name, index, axis)">
% if axis.half_pixel:
## The product must be rounded before the subtraction; an fma with zero keeps a compiler from fusing the two.
    const float ${name} = fma(${index} + 0.5f, ${literal(axis.scale)}, 0.0f) - 0.5f;
% else:
    const float ${name} = fma((float)${index}, ${literal(axis.scale)}, 0.0f);
% endif
    const float ${name}_share = ${name} - floor(${name});
    const int ${name}0 = clamp((int)floor(${name}), 0, ${axis.size - 1});
    const int ${name}1 = min((int)ceil(${name}), ${axis.size - 1});
</%def>

<%def name="nearest(index, axis)" filter="trim">
<% place = f"({index} + 0.5f)" if axis.half_pixel else index %>
min((int)${"round" if axis.align_corners else ""}(${place} * ${literal(axis.scale)}), ${axis.size - 1})
</%def>

## The head of a loop over every output that can take from `pixel`, and a few more.
<%def name="takers(name, pixel, axis)" filter="trim">
% if axis.scale:
<% inverse = literal(1 / axis.scale) %>
const int last_${name} = min((int)((${pixel} + 1.5f) * ${inverse}) + 1, ${axis.out - 1});
for (int ${name} = max((int)((${pixel} - 1) * ${inverse}) - 1, 0); ${name} <= last_${name}; ${name}++)
% else:
for (int ${name} = 0; ${name} < ${axis.out}; ${name}++)
% endif
</%def>
