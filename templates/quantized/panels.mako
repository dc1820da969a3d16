## Brings the operands of gemm.cl.mako into the forms that `held` (panels.py) describes.

## Where part `index` starts, when `total` is split into `parts` that differ by one at most.
<%def name="even_share(index, total, parts)" filter="trim">
(int)((${"ulong" if total * parts >= 2**32 else "uint"})(${index}) * ${total} / ${parts})
</%def>

## The launch that packs the weights. If they are not constant it runs in every call, so it works on vectors.
<%def name="pack(held, gemm, weights, biases, packed, VEC)">\
<%
DOT, NR, ints, bits = held.terms, held.width, f"int{VEC}", 32 // held.terms

def gathered(element):
    return f"({ints})({', '.join(element(f'min(n + {at}, {gemm.n - 1})') for at in range(VEC))})"

row = gathered(lambda n: weights.load(gemm.b_index("k", n, "batch")))
if gemm.b_strides[1] == 1 and gemm.n >= VEC:
    row = f"n + {VEC} <= {gemm.n} ? {weights.load(gemm.b_index('k', 'n', 'batch'), VEC)} : {row}"
%>\
// A panel's first row is where each channel's sum starts. Each later one holds DOT weights for each channel.
${kernel("pack", weights, *biases, packed, items=[held.count * NR // VEC, held.matrices], local=[1, 1], once=True)} {
    const int n = get_global_id(0) * ${VEC}, batch = get_global_id(1);
    const int panel = (batch * ${held.count} + n / ${NR}) * ${held.words} + n % ${NR};
    ${ints} total = 0;
    for (int step = 0; step < ${held.steps}; step++) {
        ${ints} word = 0;
        #pragma unroll 1
        for (int k = step * ${DOT}; k < min((step + 1) * ${DOT}, ${gemm.k}); k++) {
            const ${ints} term = (${row}) - (${held.w.shift});
            word |= (term & ${2**bits - 1}) << k % ${DOT} * ${bits};
            total += term;
        }
        ${packed.store(f"panel + (step + 1) * {NR}", "word", VEC, aligned=True)};
    }
    const ${ints} start = ${gathered(biases[0].load) if biases else 0};
    ${packed.store("panel", f"start - {held.x.rest} * (total - ({gemm.k * held.w.rest}))", VEC, aligned=True)};
}
</%def>

## Declares patches[most], and fills `count` of them with the rows of the patch matrix from row `first` on.
## If the weights' zero point remains, corrections[i] is what it adds to the sums of row i.
<%def name="gather_patches(held, gemm, source, most, count)">\
<%
depth, R, S, channels = held.steps * held.terms, gemm.rows.taps, gemm.cols.taps, gemm.channels
runs = (1, S * channels) if gemm.cols.dilation == 1 else (S, channels)
%>\
    ${held.x.ctype} patches[${most}][${held.pitch}] __attribute__((aligned(64)));
% if held.w.rest:
    int corrections[${most}];
% endif
% if not gemm.dense:
    int image = first / ${gemm.rows.out * gemm.cols.out}, top = ${gemm.top("first")}, left = ${gemm.left("first")};
% endif
    for (int i = 0; i < ${count}; i++) {
        ${held.x.ctype} *patch = patches[i];
% if gemm.dense:
        const int origin = ${gemm.a_start("batch")}${gemm.origin(f"min(first + i, {gemm.m - 1})")};
        ${_copy(held, gemm, source, channels, "patch", "origin")}
% else:
        const int origin = ((image * ${gemm.rows.size} + top) * ${gemm.cols.size} + left) * ${channels};
        if (${gemm.inside("top", "left", "0", "0")} && ${gemm.inside("top", "left", R - 1, S - 1)}) {
            #pragma unroll ${R * runs[0] if gemm.k <= 256 else 1}
            for (int run = 0; run < ${R * runs[0]}; run++) {
                const int from = origin + ${gemm.tap_offset(f"run / {runs[0]}", f"run % {runs[0]}")};
                ${_copy(held, gemm, source, runs[1], f"patch + run * {runs[1]}", "from")}
            }
        } else {
            #pragma unroll 1
            for (int tap = 0; tap < ${R * S}; tap++) {
                const int r = (uint)tap / ${S}, s = (uint)tap % ${S}, from = origin + ${gemm.tap_offset("r", "s")};
                if (${gemm.inside("top", "left", "r", "s")}) {
                    ${_copy(held, gemm, source, channels, f"patch + tap * {channels}", "from")}
                } else {
                    ${_copy(held, gemm, source, channels, f"patch + tap * {channels}")}
                }
            }
        }
        // Rows past the last one repeat it.
        if (first + i < ${gemm.m - 1} && (left += ${gemm.cols.stride}) == ${gemm.cols.out * gemm.cols.stride - gemm.cols.before}) {
            left = ${-gemm.cols.before};
            if ((top += ${gemm.rows.stride}) == ${gemm.rows.out * gemm.rows.stride - gemm.rows.before}) top = ${-gemm.rows.before}, image++;
        }
% endif
        for (int k = ${gemm.k}; k < ${depth}; k++) patch[k] = 0;
% if held.w.rest:
        int16 sums = 0;
        for (int k = 0; k < ${gemm.k // 16}; k++) sums += convert_int16(vload16(k, patch));
        int total = ${" + ".join(lane("sums", index, 16) for index in range(16))};
        for (int k = ${gemm.k // 16 * 16}; k < ${gemm.k}; k++) total += patch[k];
        corrections[i] = total * ${held.w.rest};
% endif
    }
</%def>

## Copies `count` channels from `origin` on to `to`; the last vector may overlap the one before.
## With no origin, they are padding.
<%def name="_copy(held, gemm, source, count, to, origin=None)">
<%
width = plan.module("lib/vectors.py").widest(16, count) if gemm.channel_stride == 1 else 1
ctype, whole = vector(held.x.ctype, width), count // width * width

def move(at):
    loaded = origin and source.load(f"(size_t){origin} + {at} * {gemm.channel_stride}", width)
    value = f"convert_{ctype}({loaded} - ({held.x.shift}))" if origin else f"({ctype})({held.x.rest})"
    return f"vstore{width}({value}, 0, {to} + {at})" if width > 1 else f"({to})[{at}] = {value}"
%>\
#pragma unroll 4
for (size_t c = 0; c < ${whole}; c += ${width}) ${move("c")};
% if whole < count:
${move(count - width)};
% endif
</%def>
