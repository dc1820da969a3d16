## Brings the operands of a product into the words that gemm/words.py describes.

## Copies A to `copy`, with whole words for each pixel.
<%def name="copy_rows(words, a, copy)">
<% gemm, count = words.source, words.gemm.channels %>
${kernel("copy_rows", a, copy, items=[copy.size], local=[min(128, device.max_work_group)])} {
    const uint i = get_global_id(0);
    if (i >= ${copy.size}) return;
    const int first = i % ${count} * ${words.per_word}, pixel = i / ${count} % ${gemm.pixels}, batch = i / ${count * gemm.pixels};
    __global const ${words.bits} *from = (__global const ${words.bits} *)${a} + ${gemm.a_start("batch")}pixel * ${gemm.pixel_stride};
    ${words.bits} parts[${words.per_word}];
    for (int part = 0, c = first; part < ${words.per_word}; part++, c++)
        parts[part] = c < ${gemm.channels} ? from[c * ${gemm.channel_stride}] : (${words.bits})${hex(words.padding)}u;
    ${copy}[i] = as_uint(vload${words.per_word}(0, parts));
}
</%def>

## Packs B into `columns`, with zeros in the padding. `flip` has the bits to invert in each element.
<%def name="pack_columns(words, b, columns, flip=0)">
<% gemm, view = words.source, words.gemm %>
${kernel("pack_columns", b, columns, items=[columns.size], local=[min(128, device.max_work_group)], once=True)} {
    const uint i = get_global_id(0);
    if (i >= ${columns.size}) return;
    const int n = i % ${view.n}, k = i / ${view.n} % ${view.k}, batch = i / ${view.n * view.k};
    const int tap = k / ${view.channels}, first = k % ${view.channels} * ${words.per_word};
    __global const ${words.bits} *from = (__global const ${words.bits} *)${b};
    ${words.bits} parts[${words.per_word}];
    for (int part = 0, c = first; part < ${words.per_word}; part++, c++)
        parts[part] = c < ${gemm.channels} && n < ${gemm.n} ? from[${gemm.b_index(f"tap * {gemm.channels} + c", "n", "batch")}] ^ ${flip} : 0;
    ${columns}[i] = as_uint(vload${words.per_word}(0, parts));
}
</%def>

## What lib/gemm_tiled.mako needs to multiply words of two halves. `real` is an Arithmetic.
<%def name="define_half_sums(real)">
${real.pragma}
typedef half8 sums;

static inline sums add_terms(sums sum, uint a_word, uint4 b_words) {
    union { uint4 words; half8 pairs; } a = { (uint4)(a_word) }, b = { b_words };
    return sum + a.pairs * b.pairs;
}

static inline float4 widen(sums sum) {
    return (float4)((float)sum.s0, (float)sum.s2, (float)sum.s4, (float)sum.s6)
        + (float4)((float)sum.s1, (float)sum.s3, (float)sum.s5, (float)sum.s7);
}

#define finish(total, n) (total)
</%def>
