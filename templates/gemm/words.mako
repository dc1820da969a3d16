## Brings the operands of a product into the words that gemm/words.py describes.

## Copies A to `copy`, with whole words for each pixel. `bits` is the unsigned type of an element's size.
<%def name="copy_rows(words, a, copy, bits)">
<% gemm, count = words.source, words.gemm.channels %>
${kernel("copy_rows", a, copy, items=[copy.size], local=[min(128, device.max_work_group)])} {
    const uint i = get_global_id(0);
    if (i >= ${copy.size}) return;
    const int first = i % ${count} * ${words.per_word}, pixel = i / ${count} % ${gemm.pixels}, batch = i / ${count * gemm.pixels};
    __global const ${bits} *from = (__global const ${bits} *)${a} + ${gemm.a_start("batch")}pixel * ${gemm.pixel_stride};
    ${bits} parts[${words.per_word}];
    for (int part = 0, c = first; part < ${words.per_word}; part++, c++)
        parts[part] = c < ${gemm.channels} ? from[c * ${gemm.channel_stride}] : (${bits})${hex(words.padding)}u;
    ${copy}[i] = as_uint(vload${words.per_word}(0, parts));
}
</%def>

## Defines b_place(batch, k, n): where B has the element at k of the padded product, or -1 if that is padding.
<%def name="b_place(words)">
<% gemm = words.source %>
static inline int b_place(int batch, int k, int n) {
    const int tap = k / ${words.channels}, c = k % ${words.channels};
    return c < ${gemm.channels} && n < ${gemm.n} ? ${gemm.b_index(f"tap * {gemm.channels} + c", "n", "batch")} : -1;
}
</%def>
