// Decodes rows of a table of blocks, four weights a work-item. WG is the work-group size.
<%namespace name="stored" file="/blocks/stored.mako"/>
${stored.define(block)}

${kernel("look_up", w, indices, y, items=[y.size // 4], local=[WG])} {
    if (get_global_id(0) >= ${y.size // 4}) return;
    const uint to = get_global_id(0) * 4;
    const ${indices.ctype} index = ${indices.load(f"to / {K}")};
    const int row = index < 0 ? index + ${N} : index;
    float4 value = 0;
    if (index >= -${N} && index < ${N}) value = stored_weights(${w} + row * ${w.shape[1]}, to % ${K});
    ${y.store("to", "value", 4, True)};
}
