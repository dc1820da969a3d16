// ${problem.op} in one pass: a team of work-items holds a row in registers, and shares its maximum and its sum.
// What does not fit is read twice, first with a running maximum.
// VEC widens memory accesses. HOLD is how many elements each work-item aims to hold: more puts more loads in flight
// and makes teams smaller, and fewer leaves room for more work-groups. Small teams share a work-group of WG.
<%namespace name="teams" file="/lib/teams.mako"/>
<%
import math

vectors = plan.module("lib/vectors.py")
MOST_HELD = 32  # a group of 1024 has 64 registers for each work-item
STREAMED = 16  # elements in flight for each work-item, in the part that is not held
width = math.gcd(VEC, length)
floats, count = vector("float", width), length // width
largest_team = min(device.max_work_group, 1024 if device.sm else 256)
team = min(vectors.power_of_two(cdiv(length, max(HOLD, width))), vectors.widest(largest_team, largest_team))
group = max(team, WG)
held = range(min(cdiv(count, team), MOST_HELD // width))
streamed = range(cdiv(STREAMED, width) if len(held) * team < count else 0)
logarithm = problem.op == "LogSoftmax"
fmax, add = "fmax({}, {})".format, "({} + {})".format

def column(start, turn):
    return f"{start} + {turn * team * width}" if turn else start

def inside(start, turn):
    """The condition for a vector to be in the row, or None if it always is."""
    return None if start == "first" and (turn + 1) * team <= count else f"{column(start, turn)} < {length}"

def load(name, start, turn):
    """Clamped into the row, so that no branch keeps the loads from being in flight together."""
    place = f"min({column(start, turn)}, {length - width})" if inside(start, turn) else column(start, turn)
    return f"{floats} {name}{turn} = {x.load(f'row + {place}', width, aligned=True)};"

def mask(name, start, turn):
    return f"{name}{turn} = {inside(start, turn)} ? {name}{turn} : -INFINITY;" if inside(start, turn) else ""

def store(start, turn, value):
    statement = y.store(f"row + {column(start, turn)}", value, width, aligned=True, column=column(start, turn))
    return f"if ({inside(start, turn)}) {statement}" if inside(start, turn) else statement

held_end, stream_step = len(held) * team * width, len(streamed) * team * width
%>
${teams.preamble()}

${kernel("softmax", x, y, items=[rows * team], local=[group])} {
    // Teams past the last row repeat it, so that they reach the barriers, and store nothing.
    const int row = min((int)(get_global_id(0) / ${team}), ${rows - 1}) * ${length};
    const int first = get_local_id(0) % ${team} * ${width};
    // Starting above -INFINITY keeps a masked stretch from giving NaN. A NaN reaches every output through the sum.
    float top = -FLT_MAX;
% if streamed:
    float streamed_total = 0.0f;
    for (int i = first + ${held_end}; i < ${length}; i += ${stream_step}) {
    % for step in (load, mask):
        % for turn in streamed:
        ${step("s", "i", turn)}
        % endfor
    % endfor
        const ${floats} peaks = ${vectors.tree([f"s{turn}" for turn in streamed], fmax)};
        ${vectors.fold_lanes("float", "peak", "peaks", width, fmax)}
        peak = fmax(peak, top);
        const ${floats} parts = ${vectors.tree([f"exp(s{turn} - peak)" for turn in streamed], add)};
        ${vectors.fold_lanes("float", "part", "parts", width, add)}
        streamed_total = streamed_total * exp(top - peak) + part;
        top = peak;
    }
    const float streamed_top = top;
% endif
% for step in (load, mask):
    % for turn in held:
    ${step("v", "first", turn)}
    % endfor
% endfor
    const ${floats} tops = ${vectors.tree([f"v{turn}" for turn in held], fmax)};
    ${vectors.fold_lanes("float", "held_top", "tops", width, fmax)}
    top = fmax(top, held_top);
    ${teams.combine("top", "float", fmax, team, group)}

% for turn in held:
    v${turn} = ${f"v{turn} - top" if logarithm else f"exp(v{turn} - top)"};
% endfor
    const ${floats} totals = ${vectors.tree([f"exp(v{turn})" if logarithm else f"v{turn}" for turn in held], add)};
    ${vectors.fold_lanes("float", "total", "totals", width, add)}
% if streamed:
    total += streamed_total * exp(streamed_top - top);
% endif
    ${teams.combine("total", "float", add, team, group)}

    if (get_global_id(0) >= ${rows * team}) return;
    const float ${"log_total = log(total)" if logarithm else "scale = 1.0f / total"};
% for turn in held:
    ${store("first", turn, f"v{turn} - log_total" if logarithm else f"v{turn} * scale")};
% endfor
% if streamed:
    // Backwards: what was read last is the likeliest to be in the cache still.
    for (int i = first + ${range(held_end, length, stream_step)[-1]}; i >= ${held_end}; i -= ${stream_step}) {
    % for turn in streamed:
        ${load("s", "i", turn)}
    % endfor
    % for turn in streamed:
        ${store("i", turn, f"(s{turn} - top) - log_total" if logarithm else f"exp(s{turn} - top) * scale")};
    % endfor
    }
% endif
}
