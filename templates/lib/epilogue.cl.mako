// Applies the epilogue in place, for a kernel that wrote its output without it.
<% y = plan.outputs[0] %>
${kernel("epilogue", y, items=[y.size], local=[min(64, device.max_work_group)], n=y.size)} {
    const int i = get_global_id(0);
    if (i < n) ${y.store("i", y.load("i"))};
}
