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
