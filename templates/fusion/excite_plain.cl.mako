// Squeeze-and-excitation for CPUs and the smallest GPUs; fusion/excite.mako has the method.
// FILL: tasks for each core.
// Large images are cut into bands, and small ones into slabs, so that tasks do not all read the same weights.
<%! VIEWS = True %>\
<%! from math import gcd %>
<%namespace name="excite" file="excite.mako"/>
<%
width, deep, tasks = gcd(16, C), gcd(16, R), cdiv(FILL * device.compute_units, example(N))
slab = min(C if pixels > 4 * R else round_up(cdiv(C, tasks), 16), 64 if device.kind == "gpu" else 4096)
vec, slabs = vector("float", width), cdiv(C, slab)
bands = min(cdiv(tasks, slabs), pixels) if pixels > 4 * R else 1
w1_streams, w2_streams = gcd(8, width), gcd(8, R)  # rows read side by side, which memory serves faster
partial = plan.scratch("partial", N * bands * slabs * R)
%>
${excite.define_activations(vec)}
## Intel's compiler crashes when it vectorises this across work-items.
${"__attribute__((vec_type_hint(float4)))" if device.kind == "cpu" else ""}
${kernel("squeeze", x, w1, partial, items=[slabs, bands, N], local=[1, 1, 1])} {
    ${excite.find_part(slab, bands)}
    const int vectors = ${C // width if slabs == 1 else f"min({slab}, {C} - first_channel) / {width}"};
    ${vec} sums[${slab // width}];
    for (int i = 0; i < vectors; i++) sums[i] = 0;
    for (int pixel = first_pixel; pixel < end_pixel; pixel++) {
        for (int i = 0; i < vectors; i++) sums[i] += ${x.load(f"pixel * {C} + first_channel + i * {width}", width)};
    }
    ${vector("float", deep)} hidden[${R // deep}];
    for (int r = 0; r < ${R // deep}; r++) hidden[r] = 0;
    const int apart = vectors * ${width // w1_streams};
    for (int c = 0; c < apart; c++) {
        const float ${", ".join(f"mean{s} = ((float *)sums)[c + {s} * apart] * {literal(1 / pixels)}" for s in range(w1_streams))};
        for (int r = 0; r < ${R // deep}; r++) {
% for s in range(w1_streams):
            hidden[r] += mean${s} * ${w1.load(f"(first_channel + c + {s} * apart) * {R} + r * {deep}", deep)};
% endfor
        }
    }
    for (int r = 0; r < ${R // deep}; r++)
        ${partial.store(f"((image * {bands} + band) * {slabs} + get_group_id(0)) * {R} + r * {deep}", "hidden[r]", deep)};
}

${"__attribute__((vec_type_hint(float4)))" if device.kind == "cpu" else ""}
${kernel("excite", *[x] * scales, b1, w2, b2, partial, y, items=[slabs, bands if scales else 1, N], local=[1, 1, 1])} {
    ${excite.find_part(slab, bands)}
    const int vectors = ${C // width if slabs == 1 else f"min({slab}, {C} - first_channel) / {width}"};
    float hidden[${R}];
    for (int r = 0; r < ${R}; r++) {
        ${excite.find_hidden(partial, bands * slabs)}
    }
    ${vec} gates[${slab // width}];
    for (int i = 0; i < vectors; i++) gates[i] = ${b2.load(f"first_channel + i * {width}", width)};
    for (int first = 0; first < ${R // w2_streams}; first++) {
        for (int i = 0; i < vectors; i++) {
% for r in range(0, R, R // w2_streams):
            gates[i] += hidden[first + ${r}] * ${w2.load(f"(first + {r}) * {C} + first_channel + i * {width}", width)};
% endfor
        }
    }
    for (int i = 0; i < vectors; i++) gates[i] = gated(gates[i]);
% if scales:
    for (int pixel = first_pixel; pixel < end_pixel; pixel++) {
        for (int i = 0; i < vectors; i++) {
            const int channel = first_channel + i * ${width}, at = pixel * ${C} + channel;
            ${y.store("at", f"gates[i] * {x.load('at', width)}", width, column="channel")};
        }
    }
% else:
    for (int i = 0; i < vectors; i++) ${y.store(f"image * {C} + first_channel + i * {width}", "gates[i]", width)};
% endif
}
