## A launch that fills `owners` with the sequence of each row.
<%def name="find_owners(owners, rows)">
<% group = min(64, device.max_work_group) %>\
${kernel("find_owners", offsets, owners, items=[rows], local=[group])} {
    const int row = get_global_id(0);
    if (row >= ${rows}) return;
    int owner = 0;
    for (int n = 1; n < ${offsets.size - 1}; n++) owner += ${offsets.load("n")} <= row;
    owners[row] = owner;
}
</%def>
