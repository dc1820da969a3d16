## A launch with a work-item for each pixel of each slice of `y`. Its body sees the ints n, p, q and c, the slice's first
## channel, and declares the float4 `value`, which is then stored.
<%def name="each_pixel(entry, sources)">
<% grid = (y.shape[0], cdiv(y.shape[3], 4), *y.shape[1:3]) %>
${kernel(entry, *sources, y, items=[prod(grid)], local=[WG])} {
    const int item = get_global_id(0);
    if (item >= ${prod(grid)}) return;
<% n, slice, p, q = unravel("item", grid) %>
    const int n = ${n}, p = ${p}, q = ${q}, c = ${slice} * 4;
    ${caller.body()}
    ${y.store(("n", "p", "q", "c"), "value", 4, aligned=True)};
}
</%def>
