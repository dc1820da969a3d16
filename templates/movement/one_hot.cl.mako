// One-hot encoding, one work-item an output element. WG is the work-group size.
<% bits = plan.module("movement/bits.py").Bits(y) %>
${kernel("one_hot", indices, on, off, y, items=[y.size], local=[WG])} {
    const uint i = get_global_id(0);
    if (i >= ${y.size}) return;
    const int position = i / ${inner} % ${extent};
    const bool hot = ${indices.load(f"i / {inner * extent} * {inner} + i % {inner}")} == position;
    ${bits.store(y, "i", f"hot ? {bits.load(on, 0)} : {bits.load(off, 0)}")};
}
