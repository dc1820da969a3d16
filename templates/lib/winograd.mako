## Winograd's minimal filtering F(m x m, 3 x 3), for m of 2 and 4. A tile's inputs are (m + 2) x (m + 2).

## A GPU needs its arrays in registers. A CPU has too few for a tile, and compiles the unrolled code very slowly.
<%def name="unroll_on_gpus()">#pragma unroll${" 1" if device.kind == "cpu" else ""}</%def>

## One-dimensional transforms of `vec` values that lie `step` apart, in place.
<%def name="transforms(m, vec)">
static inline __attribute__((always_inline)) void transform_input(${vec} *d, int step) {
    const ${vec} ${", ".join(f"d{i} = d[{i} * step]" for i in range(m + 2))};
% if m == 2:
    d[0] = d0 - d2;
    d[step] = d1 + d2;
    d[2 * step] = d2 - d1;
    d[3 * step] = d1 - d3;
% else:
    const ${vec} even = d4 - 4 * d2, odd = d3 - 4 * d1, far_even = d4 - d2, far_odd = d3 - d1;
    d[0] = 4 * (d0 - d2) + far_even;
    d[step] = even + odd;
    d[2 * step] = even - odd;
    d[3 * step] = far_even + 2 * far_odd;
    d[4 * step] = far_even - 2 * far_odd;
    d[5 * step] = d5 - d3 - 4 * far_odd;
% endif
}

static inline __attribute__((always_inline)) void transform_output(${vec} *d, int step) {
    const ${vec} sum = d[step] + d[2 * step], difference = d[step] - d[2 * step];
% if m == 2:
    d[0] += sum;
    d[step] = difference - d[3 * step];
% else:
    const ${vec} far_sum = d[3 * step] + d[4 * step], far_difference = d[3 * step] - d[4 * step];
    d[0] += sum + far_sum;
    d[step] = difference + 2 * far_difference;
    d[2 * step] = sum + 4 * far_sum;
    d[3 * step] = difference + 8 * far_difference + d[5 * step];
% endif
}

static inline void transform_filter(float *g, int step) {
    const float g0 = g[0], g1 = g[step], g2 = g[2 * step];
% if m == 2:
    g[step] = (g0 + g2 + g1) / 2;
    g[2 * step] = (g0 + g2 - g1) / 2;
    g[3 * step] = g2;
% else:
    g[0] = g0 / 4;
    g[step] = (g0 + g2 + g1) / -6;
    g[2 * step] = (g0 + g2 - g1) / -6;
    g[3 * step] = (g0 + 4 * g2 + 2 * g1) / 24;
    g[4 * step] = (g0 + 4 * g2 - 2 * g1) / 24;
    g[5 * step] = g2;
% endif
}
</%def>

## Transforms the filter into `packed`, padded to `filters`. `index` is C text in `point`, `c` and `k`.
<%def name="pack(m, packed, filters, index)">
<% side = m + 2 %>
${kernel("pack", w, packed, items=[C * filters], local=[min(64, device.max_work_group)], once=True)} {
    const int c = get_global_id(0) / ${filters}, k = get_global_id(0) % ${filters};
    if (c >= ${C}) return;
    float g[${side * side}];
    for (int tap = 0; tap < 9; tap++) g[tap / 3 * ${side} + tap % 3] = k < ${K} ? ${w.load(f"(tap * {C} + c) * {K} + k")} : 0;
    for (int i = 0; i < 3; i++) transform_filter(g + i * ${side}, 1);
    for (int j = 0; j < ${side}; j++) transform_filter(g + j, ${side});
    for (int point = 0; point < ${side * side}; point++) ${packed.store(index, "g[point]")};
}
</%def>

## Declares image, p0 and q0: where the outputs of `tile` start.
<%def name="locate(m)">
<% down, across = cdiv(P, m), cdiv(Q, m) %>
const int image = tile / ${down * across}, p0 = tile / ${across} % ${down} * ${m}, q0 = tile % ${across} * ${m};
</%def>

## Declares d: the transformed inputs of the located tile, for `width` channels from c.
<%def name="read_tile(m, width)">
<% side = m + 2 %>
${vector("float", width)} d[${side * side}];
${unroll_on_gpus()}
for (int i = 0; i < ${side}; i++) {
    #pragma unroll
    for (int j = 0; j < ${side}; j++) {
        const int row = p0 + i - ${rows.before}, col = q0 + j - ${cols.before};
        d[i * ${side} + j] = 0;
        if ((uint)row < ${H} && (uint)col < ${W})
            d[i * ${side} + j] = ${x.load(f"((image * {H} + row) * {W} + col) * {C} + c", width, True)};
    }
    transform_input(d + i * ${side}, 1);
}
#pragma unroll
for (int j = 0; j < ${side}; j++) transform_input(d + j, ${side});
</%def>

## Turns products into the located tile's outputs, for `width` filters from k. `product` is C text in `point`.
<%namespace name="output" file="gemm_output.mako"/>
<%def name="write_tile(m, width, product)">
<% side = m + 2 %>
${vector("float", width)} d[${side * side}];
#pragma unroll
for (int j = 0; j < ${side}; j++) {
    #pragma unroll
    for (int point = j; point < ${side * side}; point += ${side}) d[point] = ${product};
    transform_output(d + j, ${side});
}
${unroll_on_gpus()}
for (int i = 0; i < ${m}; i++) {
    transform_output(d + i * ${side}, 1);
    ${unroll_on_gpus()}
    for (int j = 0; j < ${m}; j++) {
        if (p0 + i >= ${P} || q0 + j >= ${Q}) continue;
        const int pixel = (image * ${P} + p0 + i) * ${Q} + q0 + j;
        const ${vector("float", width)} value = d[i * ${side} + j];
        ${output.put(gemm, y, "value", width, "pixel", "k")}
    }
}
</%def>

## A GPU's launches for the three transforms, around the caller's products of `spread` and `filters`.
## With `in_half` they are all stored in half, and `filters` is in words of two neighbouring channels.
<%def name="around(m, pointwise, WG, in_half=False)">
<%
points, tiles = pointwise.batch, pointwise.m
width = 4 if in_half and device.sm else 2 if C % 2 == K % 2 == 0 else 1  # other GPUs would spill four
stored = "float16" if in_half else "float32"
filters = plan.packed("filters", points * C * K, stored)
spread, products = plan.scratch("spread", points * tiles * C, stored), plan.scratch("products", points * tiles * K, stored)
%>
${transforms(m, vector("float", width))}
${pack(m, filters, K, f"(point * {C} + c / 2 * 2) * {K} + k * 2 + c % 2" if in_half else f"(point * {C} + c) * {K} + k")}

${kernel("spread_input", x, spread, items=[tiles * C // width], local=[WG])} {
    const uint first = get_global_id(0) * ${width}, tile = first / ${C}, c = first % ${C};
    if (tile >= ${tiles}) return;
    ${locate(m)}
    ${read_tile(m, width)}
    #pragma unroll
    for (int point = 0; point < ${points}; point++) ${spread.store(f"point * {tiles * C} + first", "d[point]", width, True)};
}

${caller.body(spread, filters, products)}

${kernel("gather_output", products, y, items=[tiles * K // width], local=[WG])} {
    const uint first = get_global_id(0) * ${width}, tile = first / ${K}, k = first % ${K};
    if (tile >= ${tiles}) return;
    ${locate(m)}
    ${write_tile(m, width, products.load(f"point * {tiles * K} + first", width, True))}
}
</%def>
