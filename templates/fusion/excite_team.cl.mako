// Squeeze-and-excitation for GPUs; fusion/excite.mako has the method.
// A work-group of WG has up to 8 vectors of channels across, and pixels down. FILL: groups for each compute unit.
<%! VIEWS = True %>\
<%! from math import gcd %>
<%namespace name="excite" file="excite.mako"/>
<%
width = gcd(16 // x.itemsize, C)
lanes = min(plan.module("lib/vectors.py").power_of_two(C // width), 8)
vec, slab, rows = vector("float", width), lanes * width, WG // lanes
slabs = cdiv(C, slab)
bands = max(min(FILL * device.compute_units // (example(N) * slabs), pixels // (2 * rows), 48 // slabs), 1)
partial = plan.scratch("partial", N * bands * slabs * R)
%>
<%def name="find_place(lanes, slab, width, bands)">
${excite.find_part(slab, bands)}
const int t = get_local_id(0), row = t / ${lanes}, channel = min(first_channel + t % ${lanes} * ${width}, ${C - width});
</%def>
## Adds up the rows' `sums`. Channel c of the slab then has `value` in totals[c].
<%def name="add_rows(value, vec, rows, slab)">
__local ${vec} parts[${WG}];
__local float totals[${slab}] __attribute__((aligned(32)));
parts[t] = sums;
barrier(CLK_LOCAL_MEM_FENCE);
for (int c = t; c < ${slab}; c += ${WG}) {
    float total = 0;
    #pragma unroll
    for (int i = 0; i < ${rows}; i++) total += ((__local float *)parts)[i * ${slab} + c];
    totals[c] = ${value};
}
barrier(CLK_LOCAL_MEM_FENCE);
</%def>
${excite.define_activations("float")}
${kernel("squeeze", x, w1, partial, items=[slabs * WG, bands, N], local=[WG, 1, 1])} {
    ${find_place(lanes, slab, width, bands)}
    ${vec} sums = 0;
    #pragma unroll 4
    for (int pixel = first_pixel + row; pixel < end_pixel; pixel += ${rows}) sums += ${x.load(f"pixel * {C} + channel", width, True)};
    ${add_rows(f"first_channel + c < {C} ? total * {literal(1 / pixels)} : 0.0f", vec, rows, slab)}
    for (int r = t; r < ${R}; r += ${WG}) {
        float sum = 0;
        #pragma unroll
        for (int c = 0; c < ${slab}; c++) sum += totals[c] * ${w1.load(f"min(first_channel + c, {C - 1}) * {R} + r")};
        partial[((image * ${bands} + band) * ${slabs} + get_group_id(0)) * ${R} + r] = sum;
    }
}

${kernel("excite", *[x] * scales, b1, w2, b2, partial, y, items=[slabs * WG, bands if scales else 1, N], local=[WG, 1, 1])} {
    ${find_place(lanes, slab, width, bands)}
    __local float hidden[${R}];
    for (int r = t; r < ${R}; r += ${WG}) {
        ${excite.find_hidden(partial, bands * slabs)}
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    ${vec} sums = 0;
    #pragma unroll 8
    for (int r = row; r < ${R}; r += ${rows}) sums += hidden[r] * ${w2.load(f"r * {C} + channel", width, True)};
    ${add_rows(f"gated(total + {b2.load(f'min(first_channel + c, {C - 1})')})", vec, rows, slab)}
    if (first_channel + t % ${lanes} * ${width} >= ${C}) return;
    const ${vec} gates = ((__local ${vec} *)totals)[t % ${lanes}];
% if scales:
    #pragma unroll 4
    for (int pixel = first_pixel + row; pixel < end_pixel; pixel += ${rows})
        ${y.store(f"pixel * {C} + channel", f"gates * {x.load(f'pixel * {C} + channel', width, True)}", width, True, "channel")};
% else:
    if (row == 0) ${y.store(f"image * {C} + channel", "gates", width, True, "channel")};
% endif
}
