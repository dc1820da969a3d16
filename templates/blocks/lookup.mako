## A look-up of rows, four weights a work-item. The caller's body sets `value` to weights `k` on of row `row`.
<%def name="look_up(table, group)">\
${kernel("look_up", table, indices, y, items=[y.size // 4], local=[group])} {
    if (get_global_id(0) >= ${y.size // 4}) return;
    const uint to = get_global_id(0) * 4, k = to % ${K};
    const ${indices.ctype} index = ${indices.load(f"to / {K}")};
    float4 value = 0;
    if (index >= -${N} && index < ${N}) {
        const uint row = index < 0 ? index + ${N} : index;
        ${caller.body()}
    }
    ${y.store("to", "value", 4, True)};
}
</%def>
