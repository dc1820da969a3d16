## The launches of a reduction; split.py says how its work is divided. Goes after the preambles of `fold` and of teams.
## `read(index, k, width, aligned)` gives the values at a flat index of `sources`, which is the k-th input of its output.
## `write(index, value, width)` gives the statement that stores finished outputs in `targets`.
## `leaders` is a cheaper way through a work-item's own inputs, as reduce/folds.py:Leaders is.
<%namespace name="teams" file="/lib/teams.mako"/>
<%def name="launch(entry, reduction, fold, sources, read, targets, write, VEC, WG, LOADS=None, leaders=None)">
<%
    vectors = plan.module("lib/vectors.py")
    IN_FLIGHT = 4
    split = plan.module("reduce/split.py").split(reduction, device, VEC, WG, LOADS)
    width, team, along_rows = split.width, split.team, reduction.along_rows
    values = vector(fold.ctype, width)
    stride = width if along_rows else 1  # inputs of one output in each load
    out_width = 1 if along_rows else width
    slots_in_group = WG // team
    result = "result" if along_rows else "folded"
    partials = plan.scratch(f"{entry}_partials", split.parts * reduction.outputs, fold.dtype) if split.parts > 1 else None

    def load(k, width=width, aligned=split.aligned):
        return read(f"base + {reduction.reduced.offset(k)}", k, width, aligned)
%>
${kernel(entry, *sources, *([partials] if partials else targets), items=[split.slots * team, split.parts], local=[WG, 1])} {
% if team == 1:
    const uint slot = get_global_id(0), member = 0;
    if (slot >= ${split.slots}) return;
    const uint output = slot * ${out_width};
% else:
    const uint me = get_local_id(0);
    const uint member = ${f"me % {team}" if along_rows else f"me / {slots_in_group}"};
    const uint slot = get_group_id(0) * ${slots_in_group} + ${f"me / {team}" if along_rows else f"me % {slots_in_group}"};
    // Teams past the last slot repeat it, so that they reach the barriers, and store nothing.
    const uint output = min(slot, ${unsigned(split.slots - 1)}) * ${out_width};
% endif
    const uint base = ${reduction.kept.offset("output")};
    const uint part = ${"get_global_id(1)" if partials else 0};
    const uint end = min((part + 1) * ${unsigned(split.part_steps * stride)}, ${unsigned(split.steps * stride)});
    uint k = part * ${split.part_steps * stride} + member * ${stride};
% if leaders:
    ${leaders.start(width, "k")}
    #pragma unroll ${IN_FLIGHT}
    for (; k < end; k += ${team * stride}) {
        ${leaders.take(width, f"base + {reduction.reduced.offset('k')}", split.aligned, "k")}
    }
    ${values} folded = ${leaders.folded(width)};
% else:
    ${values} folded = ${fold.identity};
% if is_open(split.part_steps) or split.part_steps > (IN_FLIGHT - 1) * team:
    for (; k + ${(IN_FLIGHT - 1) * team * stride} < end; k += ${IN_FLIGHT * team * stride}) {
    % for turn in range(IN_FLIGHT):
        const ${values} v${turn} = ${load(f"k + {turn * team * stride}" if turn else "k")};
    % endfor
        const ${values} low = ${fold.combine("v0", "v1")}, high = ${fold.combine("v2", "v3")};
        const ${values} all_four = ${fold.combine("low", "high")};
        folded = ${fold.combine("folded", "all_four")};
    }
% endif
    for (; k < end; k += ${team * stride}) {
        const ${values} value = ${load("k")};
        folded = ${fold.combine("folded", "value")};
    }
% endif
% if along_rows:
    ${vectors.fold_lanes(fold.ctype, "result", "folded", width, fold.combine)}
% endif
% if not same(split.steps * stride, reduction.length):
    if (part == 0 && member == 0) {
        for (k = ${split.steps * stride}; k < ${reduction.length}; k++) {
            const ${fold.ctype} value = ${load("k", 1, False)};
            result = ${fold.combine("result", "value")};
        }
    }
% endif
% if team > 1:
    ${teams.combine(result, vector(fold.ctype, out_width), fold.combine, team, WG, 1 if along_rows else slots_in_group)}
    if (member > 0 || slot >= ${split.slots}) return;
% endif
% if partials:
    ${partials.store(f"part * {reduction.outputs} + output", result, out_width, aligned=True)};
% else:
    ${write("output", result, out_width)};
% endif
}
% if partials:
<%
    def read_partial(index, k, width, aligned):
        return partials.load(index, width, aligned)

    across_parts = reduction.over((split.parts, reduction.outputs), [0])
%>
${launch(f"{entry}_more", across_parts, fold, [partials], read_partial, targets, write, VEC, WG, LOADS)}
% endif
</%def>
