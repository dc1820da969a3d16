## The last launch of batch normalisation: y = x * gain + shift, with one gain and one shift for each channel.
## A work-item takes VEC adjacent elements from each of ROWS places that have the same channels.
<%def name="normalise(gain, shift, VEC, ROWS, WG)">
<%
    vectors = plan.module("lib/vectors.py")
    period = prod(x.shape[-len(channel_view):])  # elements after which the channels repeat
    slab = round_up(cdiv(x.size, ROWS), period * VEC) if ROWS > 1 else round_up(x.size, VEC)
    starts = range(0, x.size, slab)

    def per_channel(tensor, index, width):
        return vectors.reshaped(tensor, channel_view).load_broadcast(index, x.shape, width, aligned=True)
%>
${kernel("normalise", x, gain, shift, y, items=[cdiv(min(slab, x.size), VEC)], local=[WG])} {
    const uint first = get_global_id(0) * ${VEC};
    if (first >= ${min(slab, x.size)}) return;
% if x.size % VEC:
    // The tensor ends inside a vector.
    const uint tail = ${x.size - x.size % VEC};
    if (first == 0) {
        for (uint i = tail; i < ${x.size}; i++) {
            ${y.store("i", f"fma({x.load('i')}, {per_channel(gain, 'i', 1)}, {per_channel(shift, 'i', 1)})")};
        }
    }
    if (first == tail) return;
% endif
    const ${vector("float", VEC)} gains = ${per_channel(gain, "first", VEC)};
    const ${vector("float", VEC)} shifts = ${per_channel(shift, "first", VEC)};
% for row, start in enumerate(starts):
    const uint at${row} = first + ${start};
    const ${vector("float", VEC)} x${row} = at${row} + ${VEC} <= ${x.size} ? ${x.load(f"at{row}", VEC, aligned=True)} : 0.0f;
% endfor
% for row in range(len(starts)):
    if (at${row} + ${VEC} <= ${x.size}) ${y.store(f"at{row}", f"fma(x{row}, gains, shifts)", VEC, aligned=True)};
% endfor
}
</%def>
