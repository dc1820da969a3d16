## The frame of the CPU products. A work-item is a whole task for a core: up to `rows` rows of x by a share of the panels.
## It copies its rows to private memory, then takes each panel a chunk at a time, adding to sums that stay in cache.
<%namespace name="cpu" file="lib/gemm_cpu.mako"/>
<%namespace name="ends" file="/blocks/rows.mako"/>
<%namespace name="panels" file="/blocks/packed.mako"/>

## The caller gives the C. `define` is its functions, and `declare` its private arrays. `stage` takes `low` and `high`, the halves
## of chunk `chunk` of row `row`. `multiply` adds that chunk of `record` to sums[row][vector], for `count` rows.
## The rows are padded with zeros to a multiple of `tile`.
<%def name="product(rows, tile, width, parts, ahead)">\
<%
packed, floats, vectors = panels.buffer(), vector("float", width), 32 // width
parts = max(min(parts, packing.panels), 1)
%>\
${panels.define(packed, 32, width)}
${cpu.define_fetch()}
${caller.define()}
${ends.define_norm(16) if gain else ""}
% for name, ctype, form in (("total_of", "float", "{} + {}"), ("largest_of", "int", "max({}, {})")):

static inline ${ctype} ${name}(${ctype}16 v) {
    const ${ctype}8 eight = ${form.format("v.s01234567", "v.s89abcdef")};
    const ${ctype}4 four = ${form.format("eight.s0123", "eight.s4567")};
    const ${ctype}2 two = ${form.format("four.s01", "four.s23")};
    return ${form.format("two.s0", "two.s1")};
}
% endfor

${kernel("product", x, *filter(None, [gain, cosines, sines]), packed, y, items=[parts, cdiv(M, rows)], local=[1, 1])} {
    const int part = get_global_id(0), m0 = get_global_id(1) * ${rows}, count = ${1 if rows == 1 else f"min({rows}, {M} - m0)"};
    const int padded = (count + ${tile - 1}) / ${tile} * ${tile};
    ${caller.declare()}
    for (int row = 0; row < padded; row++) {
% if gain:
        const float factor = row < count ? norm_factor(${x}, m0 + row) : 0;
% endif
        for (int chunk = 0; chunk < ${packing.chunks}; chunk++) {
            float16 low = 0, high = 0;
            if (row < count) {
% for name, k in (("low", "chunk * 32"), ("high", "chunk * 32 + 16")):
                ${name} = ${x.load(f"(m0 + row) * {K} + {k}", 16, True)}${f" * factor * {gain.load(k, 16, True)}" if gain else ""};
% endfor
            }
            ${caller.stage()}
        }
    }
    for (int panel = part * ${packing.panels} / ${parts}; panel < (part + 1) * ${packing.panels} / ${parts}; panel++) {
        ${floats} sums[${rows}][${vectors}];
        for (int row = 0; row < padded; row++) {
            #pragma unroll
            for (int v = 0; v < ${vectors}; v++) sums[row][v] = 0;
        }
        for (int chunk = 0; chunk < ${packing.chunks}; chunk++) {
            __global const uchar *record = (__global const uchar *)${packed} + record_at(panel, chunk);
% if ahead:
<% step = packing.record_size // packing.record_chunks %>\
            #pragma unroll
            for (int line = 0; line < ${cdiv(step, 64)}; line++) FETCH(record + chunk % ${packing.record_chunks} * ${step} + ${ahead} + line * 64);
% endif
            ${caller.multiply()}
        }
        for (int row = 0; row < count; row++) {
            #pragma unroll
            for (int v = 0; v < ${packing.outputs // width}; v++) {
                const int n = panel * ${packing.outputs} + v * ${width};
                ${floats} value = ${ends.gated("sums[row][v]", f"sums[row][v + {vectors // 2}]") if up else "sums[row][v]"};
% if cosines:
                if (n < ${N}) value = ${ends.turned("value", width, f"(m0 + row) * {N} + n")};
% endif
                ${ends.put("value", width, "m0 + row", "n")}
            }
        }
    }
}
</%def>
