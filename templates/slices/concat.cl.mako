// Concatenation on four-channel slices, along any axis. A part that starts inside a slice is read lane by lane.
<%namespace name="pixels" file="pixels.mako"/>
<%
along = axis % 4
starts = [sum(part.shape[along] for part in x[:index]) for index in range(len(x))]

def place(shift):
    return tuple(f"{name} + {shift}" if index == along else name for index, name in enumerate("npqc"))
%>
<%pixels:each_pixel entry="concat" sources="${x}">
    const int at = ${"npqc"[along]};
    float4 value = 0;
% for part, start in zip(x, starts):
<% end = start + part.shape[along] %>
    % if along < 3 or start % 4 == 0:
    if (at >= ${start} && at < ${end}) value = ${part.load(place(-start), 4, aligned=True)};
    % else:
        % for index in range(4):
    if (at >= ${start - index} && at < ${end - index}) value.s${index} = ${part.load(place(index - start))};
        % endfor
    % endif
% endfor
</%pixels:each_pixel>
