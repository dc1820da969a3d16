// Copies a tensor into another layout or type, with zeros in its padding, and applies the epilogue if there is one.
<%
target = plan.outputs[0]
source = plan.existing(context.get("SOURCE", "x"))
together = target.has_runs_of(4)  # else each lane of a pixel has coordinates of its own
width = 4 if together or target.is_image else 1
count = cdiv(target.stored_size, width) if target.layout else prod(target.shape[:-1]) * cdiv(target.shape[-1], width)
%>
<%def name="declare(name, coordinates)">
    const int ${", ".join(f"{name}{axis} = {text}" for axis, text in enumerate(coordinates))};
</%def>
${kernel("relayout", source, target, items=[count], local=[min(64, device.max_work_group)])} {
    const int item = get_global_id(0);
    if (item >= ${count}) return;
% if not target.layout:
<% *outer, run = unravel("item", (*target.shape[:-1], cdiv(target.shape[-1], width))) %>
    ${declare("at", (*outer, f"{run} * {width}"))}
<% at = tuple(f"at{axis}" for axis in range(target.rank)) %>
    ${target.store(at, source.load(at, width, aligned=True), width, aligned=True)};
% else:
<% step = width if together else 1 %>
    ${vector(target.ctype, width)} value = 0;
    % for first in range(0, width, step):
<% at = tuple(f"at{first}_{axis}" for axis in range(target.rank)) %>
    ${declare(f"at{first}_", target.coordinates(f"item * {width} + {first}"))}
    if (${target.contains(at)}) {
        ${"value" if together else lane("value", first, width)} = ${target.finish(at, source.load(at, step, aligned=True), step, aligned=True)};
    }
        % for index in range(1, step):
    if (${at[-1]} + ${index} >= ${target.shape[-1]}) value.s${index} = 0;
        % endfor
    % endfor
    ${target.store_stored(f"item * {width}", "value", width)};
% endif
}
