// Convolution of a few channels, for CPUs. A work-item takes a row of the output. It interleaves the rows of the image
// that it needs, as [column][filter row][channel], which makes each window one run that overlaps the next.
// MR x NV: pixels and vectors of filters in registers.
<%! VIEWS = True %>\
<%namespace name="cpu" file="lib/gemm_cpu.mako"/>
<%namespace name="output" file="lib/gemm_output.mako"/>
<%
source, pixels_in = gemm.reading(plan)
width = 16 if device.vector_width >= 16 else 8 if device.vector_width >= 8 else 4
vec, NR, pixels = vector("float", width), NV * width, min(MR, Q)
panels, columns = cdiv(K, NR), (Q - 1) * cols.stride + S
packed = plan.packed("packed", panels * gemm.k * NR)
%>
${cpu.tile_product("multiply", pixels, NV, width, "", cols.stride * R * C, 0)}

${kernel("pack", w, packed, items=[packed.size], once=True)} {
    const int i = get_global_id(0), k = i / ${NR} % ${gemm.k}, n = i / ${NR * gemm.k} * ${NR} + i % ${NR};
    const int s = k / ${R * C}, r = k / ${C} % ${R}, c = k % ${C};
    packed[i] = n < ${K} ? ${w.load(f"((r * {S} + s) * {C} + c) * {K} + n")} : 0;
}

${kernel("stem", x, packed, y, items=[P, N], local=[1, 1])} {
    const int p = get_global_id(0), image = get_global_id(1);
    float strip[${columns * R * C}];
    for (int r = 0; r < ${R}; r++) {
        const int row = p * ${rows.stride} - ${rows.before} + r * ${rows.dilation};
        const int from = ${source.a_start("0")}${source.pixel("image", "row", -cols.before)};
        const int first = ${min(cols.before, columns)}, end = (uint)row < ${H} ? ${min(cols.before + W, columns)} : first;
        for (int i = 0; i < first; i++) for (int c = 0; c < ${C}; c++) strip[(i * ${R} + r) * ${C} + c] = 0;
        for (int i = first; i < end; i++) for (int c = 0; c < ${C}; c++) strip[(i * ${R} + r) * ${C} + c] = ${pixels_in.load(f"from + i * {source.pixel_stride} + c * {source.channel_stride}")};
        for (int i = end; i < ${columns}; i++) for (int c = 0; c < ${C}; c++) strip[(i * ${R} + r) * ${C} + c] = 0;
    }
    for (int own = 0; own < ${Q}; own += ${pixels}) {
        // The last tile moves back to end on the last pixel.
        const int q = min(own, ${Q - pixels});
        for (int panel = 0; panel < ${panels}; panel++) {
            ${vec} sums[${pixels * NV}];
            multiply(sums, true, strip + q * ${cols.stride * R * C}, (__global const ${vec} *)packed + panel * ${gemm.k * NV}, ${gemm.k}, packed);
            #pragma unroll
            for (int i = 0; i < ${pixels * NV}; i++) {
                const int m = (image * ${P} + p) * ${Q} + q + i / ${NV}, n = panel * ${NR} + i % ${NV} * ${width};
                const ${vec} value = sums[i];
                if (${f"q + i / {NV} >= own" if Q % pixels else "true"}) {
                    ${output.put(gemm, y, "value", width, "m", "n", "0")}
                }
            }
        }
    }
}
