## Pieces of the kernels that slide a window over each channel alone. lib/sliding.py names their sizes.

## Declares the image n, row p, column q and channel k of the output at the flat `index`.
<%def name="output_position(index)">
% if planar:
    const int q = ${index} % ${Q}, p = ${index} / ${Q} % ${P}, k = ${index} / ${P * Q} % ${K};
% else:
    const int k = ${index} % ${K}, q = ${index} / ${K} % ${Q}, p = ${index} / ${Q * K} % ${P};
% endif
    const int n = ${index} / ${P * Q * K};
</%def>

## The flat index of the input in image n.
<%def name="input_index(row, col, channel)" filter="trim" buffered="True">
% if planar:
    ((n * ${C} + ${channel}) * ${H} + ${row}) * ${W} + ${col}
% else:
    ((n * ${H} + ${row}) * ${W} + ${col}) * ${C} + ${channel}
% endif
</%def>

## A launch in which each work-item computes TH x TW outputs for a vector of channels, in registers.
## It walks down the rows of the tile's input patch, loads each value once, and stores an output row as soon as it
## is complete. With WG = 1, as suits a CPU, the work-item goes on through all the channels of its tile.
## `padding` is the value outside the input and the start of each result: zero, or an `idempotent` one, for which any
## other tap of the window will do. Taps are multiplied by `weights` and summed, or else folded with `combine`.
## `finish(value, p, q)` gives the value to store.
<%def name="tiled(entry, VEC, TH, TW, WG, padding, weights=None, combine=None, finish=None, idempotent=False, whole=False)">
<%
    import math

    vectors = plan.module("lib/vectors.py")
    sliding = plan.module("lib/sliding.py")
    sweeps = WG == 1
    width = 1 if planar else vectors.widest(VEC, C) if sweeps else math.gcd(VEC, C)
    floats, aligned = vector("float", width), C % width == 0
    tile_rows, tile_cols = min(TH, P), min(TW, Q)
    down, across = cdiv(P, tile_rows), cdiv(Q, tile_cols)
    # Work-items side by side cover a few cache lines of one pixel, or the `whole` pixel, then go along the row.
    lanes = 1 if planar or sweeps else C // width if whole else sliding.lanes(C // width, width * x.itemsize)
    blocks = C if planar else 1 if sweeps else C // width // lanes
    items = N * down * across * blocks * lanes
    x_steps = (W, 1) if planar else (W * C, C)
    y_steps = (Q, 1) if planar else (Q * C, C)
    # For each row and column of the patch, the outputs that it reaches and by which tap.
    patch_rows, patch_cols = sliding.patch(rows, tile_rows), sliding.patch(cols, tile_cols)
    rolled = tile_rows == 1 and R > 3  # one loop body serves every row

    checked_cols = [j for j in patch_cols if sliding.may_be_outside(cols, j, tile_cols, across)]

    # A bare load can be predicated. One that is converted would need a branch, which keeps loads from being in
    # flight together, so it is clamped into the input and masked afterwards. On NVIDIA the accessor can predicate
    # the bits alone, which is faster where a stride leaves few uses for each load.
    predicates = device.sm >= 80 and cols.stride > 1 and not idempotent
    clamps = x.storage != x.ctype and not predicates
    masks = not (clamps and idempotent)

    def is_inside(j, row_is_checked):
        return " && ".join(["has_row"] * row_is_checked + [f"has_col{j}"] * (j in checked_cols)) or None

    def masked(value, j, row_is_checked):
        return f"{inside} ? {value} : {padding}" if (inside := is_inside(j, row_is_checked)) else value

    def position(start, offset, size, is_checked):
        value = f"{start} + {offset}" if offset else start
        return f"clamp({value}, 0, {size - 1})" if is_checked and clamps else f"({value})" if offset else value

    def store(p, q):
        value = finish(f"y{p}_{q}", f"p + {p}", f"q + {q}") if finish else f"y{p}_{q}"
        column = "c" if not planar and y.shape[-1] == C else None
        statement = y.store(f"origin + {p * y_steps[0] + q * y_steps[1]}", value, width, aligned, column)
        conditions = [f"p + {p} < {P}"] * ((down - 1) * tile_rows + p >= P)
        conditions += [f"q + {q} < {Q}"] * ((across - 1) * tile_cols + q >= Q)
        return f"if ({' && '.join(conditions)}) {statement}" if conditions else statement
%>
<%def name="load_weights(r, name)">
% for s in range(S if weights else 0):
    const ${floats} w${name}_${s} = ${weights.load(f"({r} * {S} + {s}) * {C} + c", width, aligned)};
% endfor
</%def>
<%def name="take_row(i, reached, is_checked)">
    const int row = image + ${position("top", i, H, is_checked)} * ${x_steps[0]};
% if is_checked and masks:
    const bool has_row = (uint)(top + ${i}) < ${H};
% endif
% for j in patch_cols:
<% value = x.load(f"row + col{j}", width, aligned, is_inside(j, is_checked) if predicates else None) %>
    ${floats} x${j} = ${value if clamps or predicates else masked(value, j, is_checked)};
% endfor
% for j in patch_cols:
    % if clamps and masks and (is_checked or j in checked_cols):
    x${j} = ${masked(f"x{j}", j, is_checked)};
    % endif
% endfor
% for q in range(tile_cols):
<% taps = [f"x{q * cols.stride + s * cols.dilation}" for s in range(S)] %>
    % if weights:
        % for p, r in reached:
            % for s, tap in enumerate(taps):
    y${p}_${q} = fma(${tap}, w${r}_${s}, y${p}_${q});
            % endfor
        % endfor
    % else:
    const ${floats} row${q} = ${vectors.tree(taps, combine)};
        % for p, r in reached:
    y${p}_${q} = ${combine(f"y{p}_{q}", f"row{q}")};
        % endfor
    % endif
% endfor
</%def>
${kernel(entry, x, *([weights] if weights else []), y, items=[items], local=[WG])} {
    const uint item = get_global_id(0);
    if (item >= ${items}) return;
    const int q = item / ${lanes} % ${across} * ${tile_cols};
% if planar:
    const int p = item / ${across} % ${down} * ${tile_rows}, c = item / ${across * down} % ${C};
% else:
    const int p = item / ${lanes * across * blocks} % ${down} * ${tile_rows};
% endif
    const int n = item / ${items // N};
    const int top = p * ${rows.stride} - ${rows.before}, left = q * ${cols.stride} - ${cols.before};
% for j in patch_cols:
    const int col${j} = ${position("left", j, W, j in checked_cols)} * ${x_steps[1]};
% endfor
% for j in checked_cols if masks else ():
    const bool has_col${j} = (uint)(left + ${j}) < ${W};
% endfor
% if sweeps and not planar:
    for (int start = 0; start < ${C}; start += ${width}) {
    const int c = ${"start;" if aligned else f"min(start, {C - width}); // the last vector overlaps the one before"}
% elif not planar:
    const int c = (item / ${lanes * across} % ${blocks} * ${lanes} + item % ${lanes}) * ${width};
% endif
    const int image = n * ${H * W * C} + c${f" * {H * W}" if planar else ""};
    const int origin = n * ${P * Q * C} + p * ${y_steps[0]} + q * ${y_steps[1]} + c${f" * {P * Q}" if planar else ""};
% for p in range(tile_rows):
    ${floats} ${", ".join(f"y{p}_{q} = {padding}" for q in range(tile_cols))};
% endfor
% if rolled:
    for (int r = 0; r < ${R}; r++) {
        ${load_weights("r", "r")}
        ${take_row(f"r * {rows.dilation}", [(0, "r")], rows.padded)}
    }
    % for q in range(tile_cols):
    ${store(0, q)};
    % endfor
% else:
    % for i, reached in patch_rows.items():
        % for r in [r for p, r in reached if p == 0]:
    ${load_weights(r, r)}
        % endfor
    {
        ${take_row(i, reached, sliding.may_be_outside(rows, i, tile_rows, down))}
    }
        % for p in [p for p, r in reached if r == R - 1]:
            % for q in range(tile_cols):
    ${store(p, q)};
            % endfor
        % endfor
    % endfor
% endif
% if sweeps and not planar:
    }
% endif
}
</%def>
