// Decodes rows of a table of blocks, as they are stored. WG is the work-group size.
<%namespace name="frame" file="/blocks/lookup.mako"/>
<%namespace name="stored" file="/blocks/stored.mako"/>
${stored.define(block)}

<%frame:look_up table="${w}" group="${WG}">
        value = stored_weights(${w} + row * ${w.shape[1]}, k);
</%frame:look_up>
