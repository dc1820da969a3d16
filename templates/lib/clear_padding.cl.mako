// Writes zeros in the padding that a template's own stores do not reach.
<%
target = plan.tensors[TARGET]
width = 4 if target.is_image else 1
count = target.stored_size // width
%>
${kernel("clear_padding", target, items=[count], local=[min(64, device.max_work_group)])} {
    const int item = get_global_id(0);
    if (item >= ${count} || (${target.contains(target.coordinates(f"item * {width}"))})) return;
    ${target.store_stored(f"item * {width}", f"({vector(target.ctype, width)})(0)", width)};
}
