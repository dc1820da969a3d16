// Implicit GEMM for CPUs. A work-item is a whole task for a core: it gathers a block of A into cache, multiplies
// it by packed panels of B, and keeps MR rows of NV vectors of sums in registers.
// MR x NV: should just fill the register file. KC: depth of a block, so that a panel's part stays near the core.
// MB, NB: register tiles down and across a task; larger tasks reuse more, smaller ones share out more evenly.
// GATHER: 0 reads a plain fp32 matrix where it lies. AHEAD: 1 fetches the next panel meanwhile.
<%! VIEWS = True %>\
<%namespace name="cpu" file="lib/gemm_cpu.mako"/>
<%namespace name="output" file="lib/gemm_output.mako"/>
<%
(gemm, a), b = context["gemm"].reading(plan), plan.tensors[context["gemm"].b]
width = next(size for size in (16, 8, 4) if size <= max(device.vector_width, 4))
vec, NR = vector("float", width), NV * width
open_rows, FEW = is_open(gemm.m), 4  # with open rows, a last tile that is not full goes FEW rows at a time
tile_rows = MR if open_rows else min(MR, gemm.m)
row_tiles, panels = cdiv(gemm.m, tile_rows), cdiv(gemm.n, NR)
down, across = cdiv(row_tiles, MB), cdiv(panels, NB)
most_tiles, most_panels = MB if open_rows else cdiv(row_tiles, down), NB if is_open(panels) else cdiv(panels, across)
if open_rows:  # few rows must still give every core a task
    across = most(across, least(panels, cdiv(device.compute_units, down * gemm.batch)))
S, channels = gemm.cols.taps, gemm.channels
# A block is some whole rows of the filter if they fit KC, and else one tap's share of the channels.
filter_rows = max([count for count in range(1, gemm.rows.taps + 1) if gemm.rows.taps % count == 0 and count * S * channels <= KC] or [0]) if gemm.taps > 1 else 0
depth = filter_rows * S * channels if filter_rows else KC if is_open(channels) else min(round_up(cdiv(channels, cdiv(channels, KC)), 16), channels)
shares = cdiv(channels, depth)
last_depth = depth if filter_rows else channels - (shares - 1) * depth
blocks = gemm.rows.taps // filter_rows if filter_rows else gemm.taps * shares
in_place = not (GATHER or gemm.feed) and gemm.addressable and gemm.dense and same(gemm.channel_stride, 1) and a.dtype == "float32" and not is_open(gemm.pixel_stride)
carries = is_open(blocks) or blocks > 1  # sums from one block to the next
skips = gemm.padded and not filter_rows  # a tile whose tap is all padding adds nothing
pitch = gemm.pixel_stride if in_place else round_up(depth, 16) | 16  # an odd number of cache lines
streams = AHEAD * cdiv(NR, 4 * min(most_tiles, cdiv(max(example(gemm.m), 1), tile_rows)))  # the tiles share the fetching
packed = plan.packed("packed", gemm.batch * panels * gemm.k * NR)
%>
<%def name="copy(to, source, count)">
<%
def load(offset, lanes=1):
    aligned = bool(gemm.feed) and count % lanes == channels % lanes == 0
    return gemm.feed.load(plan, "m", f"channel + {offset}", lanes, aligned) if gemm.feed else a.load(f"{source} + {offset}", lanes)
%>\
% if same(gemm.channel_stride, 1) and not is_open(count) and count >= 4:
<% run = next(size for size in (16, 8, 4) if size <= count) %>
    for (int c = 0; c < ${count // run * run}; c += ${run}) vstore${run}(${load("c", run)}, 0, ${to} + c);
% if count % run:
    vstore${run}(${load(count - run, run)}, 0, ${to} + ${count - run});
% endif
% elif same(gemm.channel_stride, 1) and is_open(count):
    int c = 0;
    for (; c + ${width} <= ${count}; c += ${width}) vstore${width}(${load("c", width)}, 0, ${to} + c);
    for (; c < ${count}; c++) (${to})[c] = ${load("c")};
% else:
    for (int c = 0; c < ${count}; c++) (${to})[c] = ${load(f"c * {gemm.channel_stride}")};
% endif
</%def>
<%def name="copy_tap(to, first_channel, count)">
% if gemm.padded:
    if (!(${gemm.inside("top", "left", "r", "s")})) {
        for (int c = 0; c < ${count}; c++) (${to})[c] = 0;
    } else {
% endif
    const int from = origin + ${gemm.tap_offset("r", "s")} + ${first_channel} * ${gemm.channel_stride};
    ${copy(to, "from", count)}
% if gemm.padded:
    }
% endif
</%def>
${cpu.define_fetch()}
${cpu.tile_product("multiply", tile_rows, NV, width, "__global" if in_place else "", pitch, streams)}
% if open_rows:
${cpu.tile_product("multiply_few", FEW, NV, width, "__global" if in_place else "", pitch, 0, ragged=True)}
% endif

${kernel("pack", b, packed, items=[panels, gemm.batch], local=[1, 1], once=True)} {
    const int panel = get_global_id(0), batch = get_global_id(1), n0 = panel * ${NR};
    __global float *to = ${packed} + (batch * ${panels} + panel) * ${gemm.k * NR};
    for (int k = 0; k < ${gemm.k}; k++) {
        for (int j = 0; j < ${NR}; j++) to[k * ${NR} + j] = n0 + j < ${gemm.n} ? ${b.load(gemm.b_index("k", "n0 + j", "batch"))} : 0;
    }
}

// Tasks that follow one another share the larger operand's block.
<% rows_first = example(gemm.n) > example(gemm.m) %>
${kernel("gemm", *gemm.sources(plan), packed, y, items=[down * across, gemm.batch], local=[1, 1])} {
    const int task = get_global_id(0), batch = get_global_id(1);
    const long task_row = task ${f"% {down}" if rows_first else f"/ {across}"}, task_column = task ${f"/ {down}" if rows_first else f"% {across}"};
    const int first_tile = task_row * ${row_tiles} / ${down}, tiles = (task_row + 1) * ${row_tiles} / ${down} - first_tile;
    const int first_panel = task_column * ${panels} / ${across}, panels = (task_column + 1) * ${panels} / ${across} - first_panel;
    ${vec} sums[${most_panels * most_tiles if carries else 1}][${(round_up(MR, FEW) if open_rows else tile_rows) * NV}];
% if not in_place:
    float block[${most_tiles * tile_rows * pitch}] __attribute__((aligned(64)));
% endif
    for (int step = 0; step < ${blocks}; step++) {
% if filter_rows:
        const int k0 = step * ${depth}, count = ${depth};
% else:
        const int tap = step / ${shares}, channel = step % ${shares} * ${depth}, k0 = tap * ${channels} + channel;
        const int count = ${depth if same(last_depth, depth) else f"min({depth}, {channels} - channel)"};
% endif
% if skips:
        bool live[${most_tiles}] = {false};
% endif
% if not in_place:
        for (int i = 0; i < tiles * ${tile_rows}; i++) {
% if open_rows:
            const int m = first_tile * ${tile_rows} + i;
            if (m >= ${gemm.m}) break;
% else:
            // The last tile moves up to end on the last row.
            const int m = min((first_tile + i / ${tile_rows}) * ${tile_rows}, ${gemm.m - tile_rows}) + i % ${tile_rows};
% endif
            const int origin = ${gemm.a_start("batch")}${gemm.origin("m")};
            const int top = ${gemm.top("m")}, left = ${gemm.left("m")};
% if filter_rows:
            for (int row = 0; row < ${filter_rows}; row++) {
                const int r = step * ${filter_rows} + row;
                float *to = block + i * ${pitch} + row * ${S * channels};
% if gemm.cols.dilation == 1 and gemm.pixel_stride == channels and gemm.channel_stride == 1:
                if (${gemm.inside("top", "left", "r", "0")} && ${gemm.inside("top", "left", "r", str(S - 1))}) {
                    const int from = origin + ${gemm.tap_offset("r", "0")};
                    ${copy("to", "from", S * channels)}
                    continue;
                }
% endif
                for (int s = 0; s < ${S}; s++) {
                    ${copy_tap(f"to + s * {channels}", "0", channels)}
                }
            }
% else:
            const int r = tap / ${S}, s = tap % ${S};
% if skips:
            live[i / ${tile_rows}] |= ${gemm.inside("top", "left", "r", "s")};
% endif
% if not same(last_depth, depth):
            if (count < ${depth}) {
                ${copy_tap(f"block + i * {pitch}", "channel", last_depth)}
                continue;
            }
% endif
            ${copy_tap(f"block + i * {pitch}", "channel", depth)}
% endif
        }
% endif
        for (int p = 0; p < panels; p++) {
            __global const float *panel = ${packed} + ((batch * ${panels} + first_panel + p) * ${gemm.k} + k0) * ${NR};
            __global const float *next = p + 1 < panels ? panel + ${gemm.k * NR} : panel + (count - p * ${gemm.k}) * ${NR};
            for (int i = 0; i < tiles; i++) {
                const int own = (first_tile + i) * ${tile_rows}, m0 = ${"own" if open_rows else f"min(own, {gemm.m - tile_rows})"};
                ${vec} *tile = sums[${f"p * {most_tiles} + i" if carries else 0}];
<% rows = f"{a} + ({gemm.a_start('batch')}m0 * {pitch} + k0)" if in_place else f"block + i * {tile_rows * pitch}" %>\
% if open_rows:
                if (m0 + ${MR} > ${gemm.m}) {
                    for (int row = 0; m0 + row < ${gemm.m}; row += ${FEW})
                        multiply_few(tile + row * ${NV}, step == 0, ${rows} + row * ${pitch}, (__global const ${vec} *)panel, count, next, ${gemm.m - 1} - m0 - row);
                } else
% endif
                multiply(tile, step == 0, ${rows},
                    (__global const ${vec} *)panel, ${"live[i] ? count : 0" if skips else "count"}, next + min(i * ${4 * streams}, ${NR - 4 * streams}) * count);
                if (step < ${blocks - 1}) continue;
                #pragma unroll
                for (int row = 0; row < ${tile_rows}; row++) {
                    const int m = m0 + row;
% if open_rows:
                    if (m >= ${gemm.m}) continue;
% elif gemm.m % tile_rows:
                    if (m < own) continue;
% endif
                    #pragma unroll
                    for (int j = 0; j < ${NV}; j++) {
                        const int n = (first_panel + p) * ${NR} + j * ${width};
                        const ${vec} value = tile[row * ${NV} + j];
                        ${output.put(gemm, y, "value", width, "m", "n")}
                    }
                }
            }
        }
    }
}
