## Reads blocks as they are stored. formats.py has the formula that these parts make up.
## Each function takes a block's first byte, and the place i of a weight in it.

<%def name="_float_at(block, start)" filter="trim">
${f"vload_half(0, (__global const half *)(block + {start}))" if block.scale_type == "float16" else f"*(__global const float *)(block + {start})"}
</%def>

<%def name="define(block)">\
// The codes of weights i to i + 3, where i is a multiple of 4.
static inline uint4 stored_codes(__global const uchar *block, uint i) {
#define BYTES(at) convert_uint4(vload4(0, block + (at)))
% if block.name in ("Q4_0", "Q4_1"):
    return BYTES(${block.size - 16} + i % 16) >> i / 16 * 4 & 15u;
% elif block.name in ("Q5_0", "Q5_1"):
    const uint4 fifth = (uint4)(block[${block.size - 20} + i / 8] >> i % 8) >> (uint4)(0, 1, 2, 3) & 1u;
    return (BYTES(${block.size - 16} + i % 16) >> i / 16 * 4 & 15u) | fifth << 4;
% elif block.name == "Q8_0":
    return BYTES(2 + i) ^ 128u;
% elif block.name == "Q4_K":
    return BYTES(16 + i / 64 * 32 + i % 32) >> i / 32 % 2 * 4 & 15u;
% elif block.name == "Q5_K":
    return (BYTES(48 + i / 64 * 32 + i % 32) >> i / 32 % 2 * 4 & 15u) | (BYTES(16 + i % 32) >> i / 32 & 1u) << 4;
% elif block.name == "Q6_K":
    const uint4 top = BYTES(128 + i / 128 * 32 + i % 32) >> i / 32 % 4 * 2 & 3u;
    return (BYTES(i / 128 * 64 + i % 64) >> i / 64 % 2 * 4 & 15u) | top << 4;
% elif block.bits == 8:
    return BYTES(${block.size - block.length} + i);
% else:
    __global const uchar *pairs = block + ${block.size - block.length // 2} + i / 2;
    return (uint4)(pairs[0] | pairs[1] << 8) >> (uint4)(0, 4, 8, 12) & 15u;
% endif
#undef BYTES
}

% if block.group == 32:
// Twelve bytes hold sixteen 6-bit numbers: `kind` is 0 for the scale's multipliers, and 1 for the offset's.
static inline int stored_six_bits(__global const uchar *block, uint group, uint kind) {
    const uint own = block[4 + 4 * kind + group % 4];
    return group < 4 ? own & 63 : (block[8 + group] >> 4 * kind & 15) | own >> 6 << 4;
}
% endif

static inline int stored_multiplier(__global const uchar *block, uint i) {
    return ${{32: "stored_six_bits(block, i / 32, 0)", 16: "as_char(block[192 + i / 16])", 0: "1"}[block.group]};
}

static inline int stored_offset_multiplier(__global const uchar *block, uint i) {
    return ${"-stored_six_bits(block, i / 32, 1)" if block.group == 32 else "1"};
}

// Weights k to k + 3 of a row of blocks, where k is a multiple of 4.
static inline float4 stored_weights(__global const uchar *row, uint k) {
    __global const uchar *block = row + k / ${block.length} * ${block.size};
    const uint i = k % ${block.length};
    const float scale = ${_float_at(block, block.scale_at)} * stored_multiplier(block, i);
    const float4 scaled = scale * (convert_float4(stored_codes(block, i)) - ${_float_at(block, block.offset_at) if block.stores_zero else f"{block.zero}.0f"});
% if block.has_offset and not block.stores_zero:
    return scaled + ${_float_at(block, block.offset_at)} * stored_offset_multiplier(block, i);
% else:
    return scaled;
% endif
}
</%def>
