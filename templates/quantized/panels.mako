## Brings the operands of gemm.cl.mako into the forms that `held` (panels.py) describes.

## The launch that packs the weights.
<%def name="pack(held, gemm, weights, biases, packed, offsets)">\
<% DOT, NR, steps, panels = held.terms, held.width, held.steps, held.count %>\
// packed[panel][step][channel] holds DOT weights; offsets[channel] is where its sum starts.
${kernel("pack", weights, *biases, packed, offsets, items=[panels * NR], local=[1], once=True)} {
    const int n = get_global_id(0);
    int total = 0;
    for (int step = 0; step < ${steps}; step++) {
        ${held.w.ctype} terms[${DOT}];
        for (int i = 0; i < ${DOT}; i++) {
            const int k = step * ${DOT} + i;
            terms[i] = 0;
            if (n < ${gemm.n} && k < ${gemm.k}) terms[i] = ${weights.load(gemm.b_index("k", "n"))} - (${held.w.shift});
            total += terms[i];
        }
        packed[(n / ${NR} * ${steps} + step) * ${NR} + n % ${NR}] = as_int(vload${DOT}(0, terms));
    }
    offsets[n] = ${f"(n < {gemm.n} ? {biases[0].load('n')} : 0)" if biases else 0} - ${held.x.rest} * (total - (${gemm.k * held.w.rest}));
}
</%def>

## Declares and fills patches[MR], the rows of the patch matrix from row `first` on.
## If the weights' zero point remains, corrections[i] is what it adds to the sums of row i.
<%def name="gather_patches(held, gemm, source, MR)">\
<% depth, taps = held.steps * held.terms, gemm.cols.taps %>\
    ${held.x.ctype} patches[${MR}][${depth}] __attribute__((aligned(64)));
% if held.w.rest:
    int corrections[${MR}];
% endif
    for (int i = 0; i < ${MR}; i++) {
        const int m = min(first + i, ${gemm.m - 1}), origin = ${gemm.origin("m")};
% if gemm.padded:
        const int top = ${gemm.top("m")}, left = ${gemm.left("m")};
% endif
        for (int r = 0; r < ${gemm.rows.taps}; r++) {
            ${held.x.ctype} *row = patches[i] + r * ${taps * gemm.channels};
% if taps > 1 and gemm.cols.dilation == 1:
            if (${gemm.inside("top", "left", "r", "0")} && ${gemm.inside("top", "left", "r", taps - 1)}) {
                const int from = origin + ${gemm.tap_offset("r", "0")};
                ${_copy(held, source, taps * gemm.channels, "row", "from")}
                continue;
            }
% endif
            for (int s = 0; s < ${taps}; s++, row += ${gemm.channels}) {
                if (${gemm.inside("top", "left", "r", "s")}) {
                    const int from = origin + ${gemm.tap_offset("r", "s")};
                    ${_copy(held, source, gemm.channels, "row", "from")}
                } else {
                    ${_copy(held, source, gemm.channels, "row")}
                }
            }
        }
        for (int k = ${gemm.k}; k < ${depth}; k++) patches[i][k] = 0;
% if held.w.rest:
        int16 sums = 0;
        for (int k = 0; k < ${gemm.k // 16}; k++) sums += convert_int16(vload16(k, patches[i]));
        int total = ${" + ".join(lane("sums", index, 16) for index in range(16))};
        for (int k = ${gemm.k // 16 * 16}; k < ${gemm.k}; k++) total += patches[i][k];
        corrections[i] = total * ${held.w.rest};
% endif
    }
</%def>

## Copies `count` values from `origin` on to `to`, in the widest vectors that fit. With no origin, they are padding.
<%def name="_copy(held, source, count, to, origin=None)">
<% done = 0 %>\
% for width in (16, 8, 4, 2, 1):
<%
runs, ctype = (count - done) // width, vector(held.x.ctype, width)
value = f"convert_{ctype}({source.load(f'{origin} + c', width)} - ({held.x.shift}))" if origin else f"({ctype})({held.x.rest})"
store = f"vstore{width}({value}, 0, {to} + c)" if width > 1 else f"({to})[c] = {value}"
%>\
% if runs:
for (int c = ${done}; c < ${done + runs * width}; c += ${width}) ${store};
% endif
<% done += runs * width %>\
% endfor
</%def>
