// Batch normalisation as y = x * gain + shift, with one gain and one shift for each channel.
% if is_training:
// The mean and then the variance about it take a pass each, since E[x^2] - E[x]^2 cancels.
// With TEAMS, the work-items of a group share those sums.
% endif
// VEC widens memory accesses; ROWS vectors share each gain and shift that is loaded; WG is the work-group size.
<%namespace name="passes" file="/reduce/passes.mako"/>
<%namespace name="teams" file="/lib/teams.mako"/>
<%
vectors = plan.module("lib/vectors.py")
gain, shift = (plan.scratch(name, C) if is_training else plan.packed(name, C) for name in ("gain", "shift"))
centre, spread = (context["saved_mean"], context["saved_variance"]) if is_training else (mean, variance)
count = reduction.length

def per_channel(tensor, index, width, aligned=True):
    return vectors.reshaped(tensor, channel_view).load_broadcast(index, x.shape, width, aligned)

def value(index, k, width, aligned):
    return x.load(index, width, aligned)

def deviation(index, k, width, aligned):
    return f"SQUARE({x.load(index, width, aligned)} - {per_channel(centre, index, width, aligned)})"

def average_into(target):
    return lambda index, total, width: target.store(index, f"{total} / {literal(float(count))}", width, aligned=True)

def running(old, new):
    share = float(exponential_avg_factor)
    return new if share == 1 else f"{literal(1 - share)} * {old.load('c')} + {literal(share)} * {new}"

statistics = [centre, spread]
if is_training:
    statistics += [context["batch_mean"], context["batch_variance"]]
    statistics += [mean, variance] if exponential_avg_factor != 1 else []

# A work-item's ROWS vectors are one slab apart, and so have the same channels.
period = prod(x.shape[-len(channel_view):])
slab = min(round_up(cdiv(x.size, ROWS), max(period, 1) * VEC), round_up(x.size, VEC))
starts = range(0, x.size, max(slab, 1))
tail = x.size - x.size % VEC
floats = vector("float", VEC)
%>
% if is_training:
<% total, loads = plan.module("reduce/folds.py").total("float"), 8 if TEAMS else None %>
#define SQUARE(value) ((value) * (value))
${teams.preamble() if TEAMS else ""}
${passes.launch("mean_pass", reduction, total, [x], value, [centre], average_into(centre), VEC, WG if TEAMS else 1, loads)}
${passes.launch("variance_pass", reduction, total, [x, centre], deviation, [spread], average_into(spread), VEC, WG if TEAMS else 1, loads)}
% endif

${kernel("fold", scale, offset, *statistics, gain, shift, items=[C], local=[WG], once=not is_training)} {
    const uint c = get_global_id(0);
    if (c >= ${C}) return;
    const float factor = ${scale.load("c")} * rsqrt(${spread.load("c")} + ${literal(float(epsilon))});
    ${gain.store("c", "factor")};
    ${shift.store("c", f"fma(-{centre.load('c')}, factor, {offset.load('c')})")};
% if is_training:
    const float unbiased = ${spread.load("c")} * ${literal(count / max(count - 1, 1))};
    batch_mean[c] = ${running(mean, centre.load("c"))};
    batch_variance[c] = ${running(variance, "unbiased")};
% endif
}

${kernel("normalise", x, gain, shift, y, items=[slab // VEC], local=[WG])} {
    const uint first = get_global_id(0) * ${VEC};
% if tail < x.size:
    if (first == 0) {
        for (uint i = ${tail}; i < ${x.size}; i++) {
            ${y.store("i", f"fma({x.load('i')}, {per_channel(gain, 'i', 1)}, {per_channel(shift, 'i', 1)})")};
        }
    }
% endif
    if (first >= ${min(slab, tail)}) return;
    const ${floats} gains = ${per_channel(gain, "first", VEC)};
    const ${floats} shifts = ${per_channel(shift, "first", VEC)};
% for row, start in enumerate(starts):
    const uint at${row} = first + ${start};
    const ${floats} x${row} = ${x.load(f"min(at{row}, {max(tail - VEC, 0)}u)", VEC, aligned=True)};
% endfor
% for row in range(len(starts)):
    if (at${row} < ${tail}) ${y.store(f"at{row}", f"fma(x{row}, gains, shifts)", VEC, aligned=True)};
% endfor
}
