// Decodes rows from the products' packing, so that a model whose embedding is also its last layer holds it once.
// WG is the work-group size.
<%namespace name="frame" file="/blocks/lookup.mako"/>
<%namespace name="panels" file="/blocks/packed.mako"/>
<% packed = panels.buffer() %>
${panels.define(packed, 32 if device.kind == "cpu" else 4, 1)}

<%frame:look_up table="${packed.read_only}" group="${WG}">
        const uint chunk = k / 32, h = k % 32 / 16, column = row % 32;
        __global const uchar *record = (__global const uchar *)${packed} + record_at(row / 32, chunk);
        const float4 codes = convert_float4(as_uchar4(packed_quad(record, chunk, h, k % 16 / 4, column)));
        value = (codes - ${block.zero}.0f) * packed_scale(record, chunk, h, column)${" + packed_offset(record, chunk, h, column)" * block.has_offset};
</%frame:look_up>
