// Strided copy. A work-item finds its place in a loop nest, and moves one element or one vector of adjacent ones.
// BYTES caps the vector; WG is the work-group size. The pieces of a concatenation or split share a launch.
<%! VIEWS = True %>\
<%
text = plan.module("movement/bits.py")
bits = text.Bits(plan.outputs[0], by_value=bool(problem.views))
value = plan.tensors.get("value")
quant = plan.outputs[0].quant
fill = bits.load(value, 0) if value else f"({bits.type()}){quant.zero_point[0] if quant else 0}"
# Moves that overlap, like a fill and what is then written over it, cannot share a launch.
per_launch = 1 if any(move.source is None for move in moves) else 16
wanted = [move for move in moves if not same(move.size, 0)]
launches = [wanted[first : first + per_launch] for first in range(0, len(wanted), per_launch)]
%>
<%def name="copy(move, width, bits, fill, affine)">
<%
extents = [loop.extent for loop in move.loops[:-1]] + [move.loops[-1].extent // width]
named = [(f"c{axis}", loop) for axis, loop in enumerate(move.loops)]
edges = [(f"edge{number}", edge) for number, edge in enumerate(move.edges)]
read = affine(move.read_start, [(name, loop.read) for name, loop in named]
    + [(name, edge.stride) for name, edge in edges if edge.rule != "crop"])
write = affine(move.write_start, [(name, loop.write) for name, loop in named]
    + [(name, edge.stride) for name, edge in edges if edge.rule == "crop"])
inside = " && ".join(f"(uint){name} < {edge.size}" for name, edge in edges if edge.rule == "fill")
source = plan.tensors.get(move.source)
if source is None or source.is_empty:
    moved = bits.splat(fill, width)
elif same(move.loops[-1].read, 0):
    moved = bits.splat(bits.load(source, "from"), width)
else:
    moved = bits.load(source, "from", width)
%>
% for axis, extent in enumerate(extents):
<% inner = prod(extents[axis + 1 :]) %>
    const int c${axis} = i${f" / {inner}" if is_open(inner) or inner > 1 else ""}${f" % {extent}" if axis else ""}\
${f" * {width}" if width > 1 and axis == len(extents) - 1 else ""};
% endfor
% for number, (name, edge) in enumerate(edges):
    int ${name} = ${affine(edge.start, [(counter, loop.step) for counter, loop in named if loop.edge == number])};
% if edge.rule == "crop":
    if ((uint)${name} >= ${edge.size}) return;
% elif edge.rule == "reflect":
    ${name} = min(max(${name}, -${name}), ${2 * edge.size - 2} - ${name});
% elif edge.rule == "symmetric":
    ${name} = min(max(${name}, -1 - ${name}), ${2 * edge.size - 1} - ${name});
% endif
% endfor
    const int from = ${read}, to = ${write};
    const ${bits.type(width)} moved = ${f"{inside} ? {moved} : {bits.splat(fill, width)}" if inside else moved};
    ${bits.store(plan.tensors[move.target], "to", "moved", width)};
</%def>
% for number, launch in enumerate(launches):
<%
widths = [move.width(bits.lanes(BYTES)) for move in launch]
counts = [move.size // width for move, width in zip(launch, widths)]
names = [*(move.source for move in launch), "value", *(move.target for move in launch)]
tensors = [plan.tensors[name] for name in dict.fromkeys(names) if name in plan.tensors and not plan.tensors[name].is_empty]
%>
${kernel(f"move{number or ''}", *tensors, items=[sum(counts)], local=[WG])} {
    const uint item = get_global_id(0);
% for piece, move in enumerate(launch):
    ${"else " if piece else ""}if (item < ${sum(counts[: piece + 1])}) {
        const uint i = item${f" - {sum(counts[:piece])}" if piece else ""};
        ${copy(move, widths[piece], bits, fill, text.affine)}
    }
% endfor
}
% endfor
