// Gradient of a convolution's filter as a matrix product, with that product's tunables. A first launch lays out,
// for each tap and channel, a row of the inputs that it met; those rows are then multiplied by dy.
<%namespace name="window" file="window.mako"/>
<% patches = plan.tensors["patches"] = plan.scratch("patches", staged, x.dtype) %>
${kernel("patches_of", x, patches, items=[gemm.k, gemm.m], local=[min(64, device.max_work_group), 1])} {
    const int position = get_global_id(0), weight = get_global_id(1);
    if (position >= ${gemm.k}) return;
    const int q = position % ${Q}, p = position / ${Q} % ${P}, n = position / ${P * Q};
    const int c = weight % ${C}, s = weight / ${C} % ${S}, r = weight / ${S * C};
    const int row = p * ${rows.stride} + r * ${rows.dilation} - ${rows.before};
    const int col = q * ${cols.stride} + s * ${cols.dilation} - ${cols.before};
    const float met = (uint)row < ${H} && (uint)col < ${W} ? ${x.load(f"((n * {H} + row) * {W} + col) * {C} + c")} : 0;
    ${patches.store(f"weight * {gemm.k} + position", "met")};
}

${window.product(y)}
