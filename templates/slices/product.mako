## The pieces of a product on four-channel slices. A work-item computes PIXELS pixels of one block of SLICES slices:
##
##                  block
##              +----+----+         each box is a vector of four output channels, held in sums[i][j]
##     pixel 0  |    |    |
##     pixel 1  |    |    |         a step reads one input slice of each pixel, and a 4 x 4 matrix for each column
##              +----+----+
##
## `weights` is a PackedWeights. The kernel declares the int `block`.

<%def name="pack(weights)">
<% row_step, filter_step = weights.source_strides %>
${kernel("pack", weights.source, weights.buffer, items=[weights.buffer.size], local=[min(64, device.max_work_group)], once=True)} {
    const int at = get_global_id(0);
    if (at >= ${weights.buffer.size}) return;
<% block, tap, step, column, channel, output = unravel("at", (weights.blocks, weights.taps, weights.slices, SLICES, 4, 4)) %>
    const int c = ${step} * 4 + ${channel}, k = (${block} * ${SLICES} + ${column}) * 4 + ${output};
    const int from = (${tap} * ${weights.depth} + c) * ${row_step} + k * ${filter_step};
    ${weights.buffer.store("at", weights.source.load("from", inside=f"c < {weights.depth} && k < {weights.filters}"))};
}
</%def>

## Runs its body for each pixel `i` and slice `j` of the tile.
<%def name="each_sum()">
    #pragma unroll
    for (int i = 0; i < ${PIXELS}; i++) {
        #pragma unroll
        for (int j = 0; j < ${SLICES}; j++) {
            ${caller.body()}
        }
    }
</%def>

<%def name="declare_sums(weights)">
    ${"float" if weights.real.mixed else weights.real.ctype}4 sums[${PIXELS}][${SLICES}];
    <%self:each_sum>sums[i][j] = 0;</%self:each_sum>
</%def>

## Runs its body for each input `slice`. The body adds `terms` products to each sum.
<%def name="each_slice(weights, terms)">
% if weights.real.mixed:
<% steps = weights.real.carry // terms %>
    for (int first = 0; first < ${weights.slices}; first += ${steps}) {
        half4 partial[${PIXELS}][${SLICES}];
        <%self:each_sum>partial[i][j] = 0;</%self:each_sum>
        for (int slice = first; slice < min(first + ${steps}, ${weights.slices}); slice++) {
            ${caller.body()}
        }
        <%self:each_sum>sums[i][j] += ${weights.real.widen("partial[i][j]", 4)};</%self:each_sum>
    }
% else:
    for (int slice = 0; slice < ${weights.slices}; slice++) {
        ${caller.body()}
    }
% endif
</%def>

## Adds one tap of one input slice to every sum. `pixel` is an expression in `i`.
<%def name="accumulate(weights, tap, pixel)">
<% real4, sum = f"{weights.real.ctype}4", "partial[i][j]" if weights.real.mixed else "sums[i][j]" %>
    #pragma unroll
    for (int j = 0; j < ${SLICES}; j++) {
        const int matrix = (((block * ${weights.taps} + ${tap}) * ${weights.slices} + slice) * ${SLICES} + j) * 16;
% for channel in range(4):
        const ${real4} w${channel} = ${weights.reader.load(f"matrix + {4 * channel}", 4, aligned=True)};
% endfor
        #pragma unroll
        for (int i = 0; i < ${PIXELS}; i++) {
% for channel in range(4):
            ${sum} += ${pixel}.s${channel} * w${channel};
% endfor
        }
    }
</%def>

## Stores the tile. `place` gives pixel i's coordinates, less the channel, and `exists` says whether there is one.
<%def name="store(weights, place, exists)">
<% value = "sums[i][j]" if weights.real.mixed else weights.real.widen("sums[i][j]", 4) %>
    <%self:each_sum>
        const int k = (block * ${SLICES} + j) * 4;
        if (${exists} && k < ${weights.filters}) ${y.store((*place, "k"), value, 4, aligned=True)};
    </%self:each_sum>
</%def>
