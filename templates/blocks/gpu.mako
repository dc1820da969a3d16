## The frame of the GPU products. Each 32 neighbours take every `splits`-th chunk of a panel, 16 bytes each:
##
##   work-item = split * 32 + g * 4 + t     quads (0, t) and (1, t) of columns 4g to 4g + 3
##
## A chunk waits in registers, undecoded, from its load to its turn. Left to itself, a compiler keeps one load in flight.
<%namespace name="panels" file="/blocks/packed.mako"/>

<%def name="define(packed)">\
<%
scales, sets = 1 + (block.length == 16), 1 + block.bits // 8
tops = block.bits - 4 if block.bits < 8 else 0
# Each field's name, its 32-bit words, and its place.
fields = [(f"word{h}", 4, f"word_at(chunk, {h}, t, column)") for h in range(sets)]
fields += [(f"top{h}", 4, f"top_bits_at(chunk, {h}, column)") for h in range(tops)]
for name, _, _ in packing.factors:
    fields += [(f"{name}{h}", block.scale_size, f"{name}_at({h}, column)") for h in range(scales)]
    fields += [(f"{name}_multiplier{h}", 1, f"{name}_multiplier_at(chunk, {h}, column)") for h in range(packing.halves) if block.group]

def of_half(name, count):
    return f"(h ? own.{name}1 : own.{name}0)" if count == 2 else f"own.{name}0" if count else "0"
%>\
${panels.define(packed, 4, 4)}

typedef struct {
% for name, words, _ in fields:
    ${vector("uint", words)} ${name};
% endfor
} Chunk;

% for words in sorted({words for _, words, _ in fields}):
static inline ${vector("uint", words)} load_words${words}(__global const uchar *from) {
    % if device.sm >= 70:
    uint w[${words}];
    asm volatile("ld.global.nc${".L1::no_allocate" * (words == 4)}${f".v{words}" * (words > 1)}.u32 {${", ".join(f"%{i}" for i in range(words))}}, [%${words}];"
        : ${", ".join(f'"=r"(w[{i}])' for i in range(words))} : "l"(from));
    return (${vector("uint", words)})(${", ".join(f"w[{i}]" for i in range(words))});
    % else:
    return *(__global const ${vector("uint", words)} *)from;
    % endif
}

% endfor
static inline Chunk load_chunk(__global const uchar *panel, uint chunk, uint t, uint column) {
    __global const uchar *record = panel + record_at(0, chunk);
    Chunk own;
% for name, words, place in fields:
    own.${name} = load_words${words}(record + ${place});
% endfor
    return own;
}

static inline uint4 chunk_quads(Chunk own, uint h, uint t) { return quad_in(${of_half("word", sets)}, ${of_half("top", tops)}, h, t); }
% for name, _, _ in packing.factors:

static inline float4 chunk_${name}(Chunk own, uint h) {
    const float4 value = ${f"{packed.from_half(4)}(as_ushort4" if block.scale_size == 2 else "(as_float4"}(${of_half(name, scales)}));
    return value${f" * convert_float4(as_char4({of_half(f'{name}_multiplier', packing.halves)}))" if block.group else ""};
}
% endfor
</%def>

## Starts the first `depth` loads. It needs `panel`, `split`, `t` and `column`.
<%def name="start(packed, splits, depth)">\
    __global const uchar *weights = (__global const uchar *)${packed} + record_at(min(panel, ${packing.panels - 1}), 0);
    Chunk waiting[${depth}];
    #pragma unroll
    for (uint i = 0; i < ${depth}; i++) waiting[i] = load_chunk(weights, min(i * ${splits} + split, ${packing.chunks - 1}u), t, column);
</%def>

## Runs the caller's body for each chunk, with its number in `chunk` and its words in `own`.
<%def name="each_chunk(splits, depth)">\
    #pragma unroll 1
    for (uint first = split; first < ${packing.chunks}; first += ${depth * splits}) {
        #pragma unroll
        for (uint i = 0; i < ${depth}; i++) {
            const uint chunk = first + i * ${splits};
% if packing.chunks % (depth * splits):
            if (chunk >= ${packing.chunks}) continue;
% endif
            const Chunk own = waiting[i];
            ${caller.body()}
            if (chunk + ${depth * splits} < ${packing.chunks}) waiting[i] = load_chunk(weights, chunk + ${depth * splits}, t, column);
        }
    }
</%def>
