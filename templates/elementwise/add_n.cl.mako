// AddN: sums its inputs in order. VEC widens memory accesses; WG is the work-group size.
<%namespace name="mapping" file="map.mako"/>
<%
# A kernel's arguments are limited, so more inputs than this take several launches.
PER_LAUNCH = min(32, device.max_argument_bytes // 16)
groups = [x[start : start + PER_LAUNCH] for start in range(0, len(x), PER_LAUNCH)]
wide = "float32" if y.ctype == "float" else y.dtype
partials = [plan.scratch(f"partial{turn}", y.size, wide) for turn in range(min(len(groups) - 1, 2))]

def total(sources):
    return lambda index, width: " + ".join(source.load(index, width, aligned=True) for source in sources)
%>
% for number, group in enumerate(groups):
<%
    sources = [partials[(number - 1) % 2], *group] if number else group
    target = y if number == len(groups) - 1 else partials[number % 2]
%>
${mapping.launch(f"add{number}", sources, target, total(sources), VEC, WG)}
% endfor
