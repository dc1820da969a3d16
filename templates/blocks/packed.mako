## Packs blocks into the panels that packing.py describes, and reads them back.
## A chunk's 32 weights are eight quads: quad (h, t) is weights 16h + 4t to 16h + 4t + 3.
<%namespace name="stored" file="/blocks/stored.mako"/>

## The buffer. It has the scales' type, so that its accessor reads those.
<%def name="buffer()"><% return plan.packed("packed", packing.size // block.scale_size, block.scale_type) %></%def>

## Declares the launch that packs, and defines functions that read `width` adjacent columns.
## It must come first in a template, or the packings will not be seen to be the same.
## A word t of `run` adjacent columns is followed by their word t + 1.
<%def name="define(packed, run, width)">\
${stored.define(block)}

static inline uint record_at(uint panel, uint chunk) {
    return panel * ${packing.panel_size} + chunk / ${packing.record_chunks} * ${packing.record_size};
}

// Words 0 to 3 make up set 0, and words 4 to 7 of 8-bit codes set 1.
static inline uint word_at(uint chunk, uint set, uint t, uint column) {
    const uint place = set * 128 + column / ${run} * ${4 * run} + t * ${run} + column % ${run};
    return ${packing.codes_at} + chunk % ${packing.record_chunks} * ${packing.chunk_size} + 4 * place;
}

static inline uint top_bits_at(uint chunk, uint word, uint column) {
    return word_at(chunk, 1, 0, 0) + 4 * (word * 32 + column);
}

${_pack(packed)}
${_readers(packed, width)}
</%def>

<%def name="_pack(packed)">\
<% sources, blocks, field = [w, up] if up else [w], block.span // block.length, "ushort" if block.scale_size == 2 else "uint" %>\
${kernel("pack", *sources, packed, items=[packing.panels * packing.chunks * 32], local=[min(32, device.max_work_group)], once=True)} {
    const uint column = get_global_id(0) % 32, chunk = get_global_id(0) / 32 % ${packing.chunks}, panel = get_global_id(0) / ${32 * packing.chunks};
    if (panel >= ${packing.panels}) return;
    // Columns past the end repeat the last one.
    const uint n = min(panel * ${packing.outputs} + column % ${packing.outputs}, ${max(N - 1, 0)}u);
    __global const uchar *row = ${f"(column < 16 ? {w} : {up})" if up else w} + n * ${w.shape[1]};
    __global uchar *record = (__global uchar *)${packed} + record_at(panel, chunk);
    uint quads[2][4];
    #pragma unroll
    for (uint h = 0; h < 2; h++) {
        const uint k = chunk * 32 + h * 16, i = k % ${block.length};
        __global const uchar *block = row + k / ${block.length} * ${block.size};
        #pragma unroll
        for (uint t = 0; t < 4; t++) quads[h][t] = as_uint(convert_uchar4(stored_codes(block, i + 4 * t)));
        if (i == 0) {
            const uint place = k / ${block.length} % ${blocks} * 32 + column;
            ((__global ${field} *)record)[place] = *(__global const ${field} *)(block + ${block.scale_at});
% if block.stores_zero:
            ((__global float *)(record + ${packing.offsets_at}))[place] = -((__global const float *)block)[0] * ((__global const float *)block)[1];
% elif block.has_offset:
            ((__global ${field} *)(record + ${packing.offsets_at}))[place] = *(__global const ${field} *)(block + ${block.offset_at});
% endif
        }
% if block.group:
        if (i % ${block.group} == 0) {
            record[${packing.multipliers_at} + i / ${block.group} * 32 + column] = stored_multiplier(block, i);
    % if block.has_offset:
            record[${packing.offset_multipliers_at} + i / ${block.group} * 32 + column] = stored_offset_multiplier(block, i);
    % endif
        }
% endif
    }
% if block.bits == 8:
    #pragma unroll
    for (uint q = 0; q < 8; q++) *(__global uint *)(record + word_at(chunk, q / 4, q % 4, column)) = quads[q / 4][q % 4];
% else:
    #pragma unroll
    for (uint t = 0; t < 4; t++)
        *(__global uint *)(record + word_at(chunk, 0, t, column)) = (quads[0][t] & 0x0f0f0f0fu) | (quads[1][t] & 0x0f0f0f0fu) << 4;
% endif
% if block.bits in (5, 6):
<% extra = block.bits - 4 %>\
    uint top[${extra}] = {0};
    #pragma unroll
    for (uint q = 0; q < 8; q++) top[q * ${extra} / 8] |= (quads[q / 4][q % 4] >> 4 & 0x03030303u) << q * ${extra} % 8;
    #pragma unroll
    for (uint word = 0; word < ${extra}; word++) *(__global uint *)(record + top_bits_at(chunk, word, column)) = top[word];
% endif
}
</%def>

## `record` is the start of the chunk's record, and `column` a multiple of `width`.
<%def name="_readers(packed, width)">\
<% words, floats, chars = (vector(name, width) for name in ("uint", "float", "char")) %>\
// Quads (h, t), a code in each byte, from the words that hold them.
static inline ${words} quad_in(${words} word, ${words} top, uint h, uint t) {
% if block.bits == 8:
    return word;
% else:
    return (word >> 4 * h & 0x0f0f0f0fu)${{4: "", 5: " | (top >> (4 * h + t) & 0x01010101u) << 4", 6: " | (top >> 2 * t & 0x03030303u) << 4"}[block.bits]};
% endif
}

static inline ${words} packed_quad(__global const uchar *record, uint chunk, uint h, uint t, uint column) {
    const ${words} word = *(__global const ${words} *)(record + word_at(chunk, h * ${block.bits // 8}, t, column));
    const ${words} top = ${f"*(__global const {words} *)(record + top_bits_at(chunk, h * {block.bits - 5}, column))" if block.bits in (5, 6) else 0};
    return quad_in(word, top, h, t);
}
% for name, start, multipliers_at in packing.factors:

static inline uint ${name}_at(uint h, uint column) { return ${start} + (h * ${32 * (block.length == 16)} + column) * ${block.scale_size}; }
    % if block.group:

static inline uint ${name}_multiplier_at(uint chunk, uint h, uint column) {
    return ${multipliers_at} + (chunk % ${packing.record_chunks} * 32 + h * 16) / ${block.group} * 32 + column;
}
    % endif

static inline ${floats} packed_${name}(__global const uchar *record, uint chunk, uint h, uint column) {
    __global const ${packed.storage} *${packed} = (__global const ${packed.storage} *)(record + ${name}_at(h, column));
    return ${packed.load(0, width, True)}${f" * convert_{floats}(*(__global const {chars} *)(record + {name}_multiplier_at(chunk, h, column)))" if block.group else ""};
}
% endfor
</%def>
