// Direct convolution, one work-item an output element. WG is the work-group size.
<%! VIEWS = True %>\
<%
depth, channels_last = C // groups, data_format == "NHWC"
image_step, row_step, col_step, channel_step = (H * W * C, W * C, C, 1) if channels_last else (C * H * W, W, 1, H * W)
%>
${kernel("conv", x, w, y, items=[y.size], local=[WG])} {
    const int i = get_global_id(0);
    if (i >= ${y.size}) return;
% if channels_last:
    const int k = i % ${K}, q = i / ${K} % ${Q}, p = i / ${K * Q} % ${P}, n = i / ${K * Q * P};
% else:
    const int q = i % ${Q}, p = i / ${Q} % ${P}, k = i / ${Q * P} % ${K}, n = i / ${K * Q * P};
% endif
    const int first_channel = k / ${K // groups} * ${depth};
    float sum = 0;
    for (int r = 0; r < ${R}; r++) {
        const int row = p * ${rows.stride} + r * ${rows.dilation} - ${rows.before};
        for (int s = 0; s < ${S}; s++) {
            const int col = q * ${cols.stride} + s * ${cols.dilation} - ${cols.before};
            if (row < 0 || row >= ${H} || col < 0 || col >= ${W}) continue;
            const int pixel = n * ${image_step} + row * ${row_step} + col * ${col_step} + first_channel * ${channel_step};
            const int tap = (r * ${S} + s) * ${depth * K} + k;
            for (int c = 0; c < ${depth}; c++) {
                sum += ${x.load(f"pixel + c * {channel_step}")} * ${w.load(f"tap + c * {K}")};
            }
        }
    }
    ${y.store("i", "sum", column="k" if channels_last else "q")};
}
