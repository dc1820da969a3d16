// A recurrent layer. A work-item computes every gate of up to VEC units, for ROWS sequences that share its weights.
// With SPREAD, each step is a launch over all units. Without it, a work-group of WG work-items takes its sequences
// through all the steps in one launch. The states stay in float32: `hidden` holds this step's and the next one's.
<%
width = next(width for width in (16, 8, 4, 2, 1) if width <= VEC and H % width == 0)
floats, states = vector("float", width), max(D * B * H, 1)
hidden = plan.scratch("hidden", 2 * states)
# A GRU that resets before its product needs every unit's reset gate first, so its step has two phases.
two_phases = cell == "gru" and not reset_after
phases = ["open_gates", "advance"] if two_phases else ["advance"]
scratch = {name: plan.scratch(name, states) for name in (["cells"] if cell == "lstm" else ["updates", "reset_states"] * two_phases)}
tensors = [*(tensor for tensor in inputs if tensor), hidden, *scratch.values(), *plan.outputs]
each_row = f"for (int i = 0; i < {ROWS} && first + i < {B}; i++)"
locate = f"const int row = first + i, at = (side * {B} + row) * {H} + unit;"

def load(tensor, index):
    return tensor.load(index, width, aligned=True)

def store(tensor, index, value):
    return tensor.store(index, value, width, aligned=True)
%>
static inline ${floats} within(${floats} v, float limit) { return isnan(v) ? v : clamp(v, -limit, limit); }

% for index, function in enumerate(functions):
static inline ${floats} activation${index}(${floats} v) {
    const float alpha = ${literal(float(function.alpha))}, beta = ${literal(float(function.beta))};
    % if clip and index < 2:
    v = within(v, ${literal(float(clip))});
    % endif
    return ${function.expression};
}

% endfor
## sums[i][gate] is sequence i's `source` times the gate's weights, and given[i][gate] the gate's input.
<%def name="products(source, gates)">
const int t = ${"side" if D == 2 else int(backward[0])} ? ${T - 1} - step : step;
${floats} sums[${ROWS}][${G}], given[${ROWS}][${G}];
% for i in range(ROWS):
__global const float *state${i} = ${source} + (side * ${B} + min(first + ${i}, ${B - 1})) * ${H};
    % for gate in gates:
sums[${i}][${gate}] = 0;
given[${i}][${gate}] = ${load(x, f"((t * {B} + min(first + {i}, {B - 1})) * {D} + side) * {G * H} + {gate * H} + unit")};
    % endfor
% endfor
for (int k = 0; k < ${H}; k++) {
% for gate in gates:
    const ${floats} w${gate} = ${load(r, f"(side * {H} + k) * {G * H} + {gate * H} + unit")};
    % for i in range(ROWS):
    sums[${i}][${gate}] += state${i}[k] * w${gate};
    % endfor
% endfor
}
</%def>

<%def name="start()">
${each_row} {
    ${locate}
    ${store(hidden, "at", load(h, "at"))};
% if cell == "lstm":
    ${store(scratch["cells"], "at", load(c, "at"))};
% endif
}
</%def>

<%def name="open_gates()">
${products(f"hidden + step % 2 * {states}", range(2))}
${each_row} {
    ${locate}
    ${store(scratch["updates"], "at", "activation0(given[i][0] + sums[i][0])")};
    ${store(scratch["reset_states"], "at", f"activation0(given[i][1] + sums[i][1]) * {load(hidden, f'step % 2 * {states} + at')}")};
}
</%def>

<%def name="advance()">
${products("reset_states", [2]) if two_phases else products(f"hidden + step % 2 * {states}", range(G))}
${each_row} {
    ${locate}
    const bool live = ${f"t < {lengths.load('row')}" if lengths else "true"};
    ${floats} state = ${load(hidden, f"step % 2 * {states} + at")};
    if (live) {
% if cell == "rnn":
        state = activation0(given[i][0] + sums[i][0]);
% elif cell == "gru":
        const ${floats} update = ${load(scratch["updates"], "at") if two_phases else "activation0(given[i][0] + sums[i][0])"};
        const ${floats} past = sums[i][2] + ${load(bias, f"side * {H} + unit")};
        const ${floats} candidate = activation1(given[i][2] + past${"" if two_phases else " * activation0(given[i][1] + sums[i][1])"});
        state = (1.0f - update) * candidate + update * state;
% else:
<%
def gate(index):
    peep = f" + memory * {load(peepholes, f'(side * 3 + {index}) * {H} + unit')}" if peepholes else ""
    return f"activation0(given[i][{index}] + sums[i][{index}]{peep})"
%>
        ${floats} memory = ${load(scratch["cells"], "at")};
        const ${floats} enter = ${gate(0)}, stay = ${"1.0f - enter" if coupled else gate(2)};
        memory = stay * memory + enter * activation1(given[i][3] + sums[i][3]);
    % if cell_clip:
        memory = within(memory, ${literal(float(cell_clip))});
    % endif
        ${store(scratch["cells"], "at", "memory")};
        state = ${gate(1)} * activation2(memory);
% endif
    }
    ${store(hidden, f"(step + 1) % 2 * {states} + at", "state")};
    ${store(y, f"((t * {B} + row) * {D} + side) * {H} + unit", f"(live ? state : ({floats})0)")};
}
</%def>

<%def name="finish()">
${each_row} {
    ${locate}
    ${store(last_h, "at", load(hidden, f"{T % 2 * states} + at"))};
% if cell == "lstm":
    ${store(last_c, "at", load(scratch["cells"], "at"))};
% endif
}
</%def>

<% bodies = {"start": start, "open_gates": open_gates, "advance": advance, "finish": finish} %>
% if SPREAD:
<%
launches = [("start", 0), *((phase, step) for step in range(T) for phase in phases), ("finish", 0)]
items = [H // width, cdiv(B, ROWS), D]
signatures = {name: kernel(name, *tensors, items=items, local=[WG, 1, 1], step=step) for name, step in launches}
%>
    % for name, signature in signatures.items():
${signature} {
    const int unit = get_global_id(0) * ${width}, first = get_global_id(1) * ${ROWS}, side = get_global_id(2);
    if (unit >= ${H}) return;
    ${bodies[name]()}
}

    % endfor
% else:
<%def name="every_unit(name)">
for (int unit = get_local_id(0) * ${width}; unit < ${H}; unit += ${WG * width}) {
    ${bodies[name]()}
}
    % if WG > 1:
barrier(CLK_GLOBAL_MEM_FENCE);
    % endif
</%def>
${kernel("recur", *tensors, items=[WG, cdiv(B, ROWS), D], local=[WG, 1, 1])} {
    const int first = get_global_id(1) * ${ROWS}, side = get_global_id(2);
    ${every_unit("start")}
    for (int step = 0; step < ${T}; step++) {
    % for phase in phases:
        ${every_unit(phase)}
    % endfor
    }
    ${every_unit("finish")}
}
% endif
