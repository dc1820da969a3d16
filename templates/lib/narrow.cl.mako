// Stores a float32 result in the narrower type that the rest of the model uses.
<% output, wide = plan.outputs[0], plan.scratch(WIDE, plan.outputs[0].size) %>
${kernel("narrow", wide, output, items=[output.size], local=[min(64, device.max_work_group)])} {
    const int i = get_global_id(0);
    if (i < ${output.size}) ${output.store("i", wide.load("i"))};
}
