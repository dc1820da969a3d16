// Quantised ConcatV2, one work-item an output element. An input on another scale goes through a table.
// WG is the work-group size.
<%namespace name="fixed" file="fixedpoint.cl.mako"/>
<%
# A kernel's arguments are limited, so many inputs take several launches. Each input may bring a table.
per_launch = min(device.max_argument_bytes, 1024) // 16 - 1
memory = plan.module("quantized/tables.py").Tables(plan, device)
starts = [sum(runs[:index]) for index in range(len(x) + 1)]
%>
% for first in range(0, len(x), per_launch):
<%
parts, known = range(first, min(first + per_launch, len(x))), len(memory.buffers)
length = starts[parts.stop] - starts[first]
%>
    % for index in parts:
${fixed.table(y.storage, f"rescaled{index}", tables[index], tables=memory) if tables[index] else ""}
    % endfor
    % if length:
${kernel(f"concat{first or ''}", *x[first : parts.stop], *memory.buffers[known:], y, items=[y.size // starts[-1] * length], local=[WG])} {
    const int i = get_global_id(0);
    if (i >= ${y.size // starts[-1] * length}) return;
    const int outer = i / ${length}, inner = i % ${length} + ${starts[first]}, at = outer * ${starts[-1]} + inner;
        % for index in parts:
<% value = f"{x[index].ptr}[outer * {runs[index]} + inner - {starts[index]}]" %>\
    ${"else " if index > first else ""}if (inner < ${starts[index + 1]}) ${y.ptr}[at] = ${f"rescaled{index}[{value} + {-lowest}]" if tables[index] else value};
        % endfor
}
    % endif
% endfor
