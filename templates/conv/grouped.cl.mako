// Direct convolution in groups of a few channels. A work-item computes TW pixels of a row for VEC filters, which
// may belong to several groups: each lane then takes its own group's input.
// TW: more pixels reuse each weight more, and take more registers. WG is the work-group size; with WG = 1, as suits
// a CPU, a work-item takes all the filters of its pixels in turn.
<%! VIEWS = True %>\
<%
import math

sliding = plan.module("lib/sliding.py")
depth, each = gemm.channels, gemm.n

def fits(width):
    """A vector lies within one group, or holds whole groups whose inputs make a vector too."""
    return each % width == 0 or (width % each == 0 and K % width == 0 and width // each * depth in (2, 4, 8, 16))

width = next(size for size in (16, 8, 4, 2, 1) if size <= VEC and fits(size))
spanned = cdiv(width, each)
chunk = depth if spanned > 1 else math.gcd(depth, 4)  # channels of each group that are loaded together
floats, loaded = vector("float", width), spanned * chunk
strip = min(TW, Q)
strips, patch = cdiv(Q, strip), sliding.patch(cols, strip)
lanes = 1 if WG == 1 else sliding.lanes(K // width, width * y.itemsize)
blocks = 1 if WG == 1 else K // width // lanes
items = N * blocks * P * strips * lanes
checked = [j for j in patch if sliding.may_be_outside(cols, j, strip, strips)]

def spread(j, d):
    picks = [lane(f"x{j}", index // each * chunk + d, loaded) for index in range(width)]
    return f"({floats})({', '.join(picks if spanned > 1 else picks[:1])})"
%>
${kernel("conv", x, w, y, items=[items], local=[WG])} {
    const uint item = get_global_id(0);
    if (item >= ${items}) return;
    const int q = item / ${lanes} % ${strips} * ${strip}, p = item / ${lanes * strips} % ${P}, n = item / ${items // N};
    const int top = p * ${rows.stride} - ${rows.before}, left = q * ${cols.stride} - ${cols.before};
% if WG == 1:
    for (int k = 0; k < ${K}; k += ${width}) {
% else:
    const int k = (item / ${lanes * strips * P} % ${blocks} * ${lanes} + item % ${lanes}) * ${width};
% endif
    ${floats} ${", ".join(f"y{i} = 0" for i in range(strip))};
    #pragma unroll 1
    for (uint step = 0; step < ${R * depth // chunk}; step++) {
        const int r = step / ${depth // chunk}, c = step % ${depth // chunk} * ${chunk}, row = top + r * ${rows.dilation};
        const int from = (n * ${H} + clamp(row, 0, ${H - 1})) * ${W * C} + (uint)k / ${each} * ${depth} + c;
% for j in patch:
        ${vector("float", loaded)} x${j} = ${x.load(f"from + {f'clamp(left + {j}, 0, {W - 1})' if j in checked else f'(left + {j})'} * {C}", loaded, True)};
% endfor
% for j in patch:
<% tests = [f"(uint)row < {H}"] * rows.padded + [f"(uint)(left + {j}) < {W}"] * (j in checked) %>
    % if tests:
        x${j} = ${" && ".join(tests)} ? x${j} : 0.0f;
    % endif
% endfor
% for d in range(chunk):
        {
    % for s in range(S):
            const ${floats} w${s} = ${w.load(f"((r * {S} + {s}) * {depth} + c + {d}) * {K} + k", width, True)};
    % endfor
    % for j, readers in patch.items():
            const ${floats} t${j} = ${spread(j, d)};
            ${" ".join(f"y{i} += t{j} * w{s};" for i, s in readers)}
    % endfor
        }
% endfor
    }
% for i in range(strip):
    ${f"if (q + {i} < {Q}) " if (strips - 1) * strip + i >= Q else ""}${y.store(f"((n * {P} + p) * {Q} + q + {i}) * {K} + k", f"y{i}", width, True, "k")};
% endfor
% if WG == 1:
    }
% endif
}
