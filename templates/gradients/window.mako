## Pieces of the gradients of ops that slide an R x S window over an N x H x W x C input, giving N x P x Q x K.

## Declares the image n, row, col and channel c of the input at the flat `index`.
<%def name="input_position(index)">
% if planar:
    const int col = ${index} % ${W}, row = ${index} / ${W} % ${H}, c = ${index} / ${H * W} % ${C};
% else:
    const int c = ${index} % ${C}, col = ${index} / ${C} % ${W}, row = ${index} / ${W * C} % ${H};
% endif
    const int n = ${index} / ${H * W * C};
</%def>

## The flat index of output (p, q) in image n.
<%def name="output_index(channel)" filter="trim" buffered="True">
% if planar:
    ((n * ${K} + ${channel}) * ${P} + p) * ${Q} + q
% else:
    ((n * ${P} + p) * ${Q} + q) * ${K} + ${channel}
% endif
</%def>

## Opens a loop over each `tap` by which some window `position` meets `pixel`, along one axis.
<%def name="_meetings(tap, position, pixel, axis)">
% if axis.dilation == 1:
for (int ${tap} = (${pixel} + ${axis.before}) % ${axis.stride}; ${tap} < ${axis.taps}; ${tap} += ${axis.stride}) {
    const int ${position} = (${pixel} + ${axis.before} - ${tap}) / ${axis.stride};
    if ((uint)${position} >= ${axis.out}) continue;
% else:
for (int ${tap} = 0; ${tap} < ${axis.taps}; ${tap}++) {
    const int ${tap}_start = ${pixel} + ${axis.before} - ${tap} * ${axis.dilation}, ${position} = ${tap}_start / ${axis.stride};
    if (${tap}_start % ${axis.stride} || (uint)${position} >= ${axis.out}) continue;
% endif
</%def>

## Runs its body for each window (p, q) whose tap (r, s) meets the input at (row, col).
<%def name="each_window()">
${_meetings("r", "p", "row", rows)}
${_meetings("s", "q", "col", cols)}
${caller.body()}
}
}
</%def>

## The matrix product `gemm`, by whichever of MatMul's templates has these tunables, written to `out`.
<%def name="product(out)">
<% source = "gemm/tiled.cl.mako" if "BM" in context.kwargs else "gemm/blocked.cl.mako" %>
${local.get_template(source).render(**context.kwargs | {"y": out})}
</%def>
