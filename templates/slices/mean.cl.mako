// The mean over rows and columns, on four-channel slices.
// With BY_ROWS, a first launch sums each row, so that a large picture is not left to a few work-items.
<%
N, H, W, C = x.shape
slices = cdiv(C, 4)
row_sums = plan.scratch("row_sums", N * H * slices * 4) if BY_ROWS else None
%>
<%def name="add_row()">
    for (int col = 0; col < ${W}; col++) sum += ${x.load(("n", "row", "col", "c"), 4, aligned=True)};
</%def>
% if BY_ROWS:
${kernel("sum_rows", x, row_sums, items=[N * H * slices], local=[WG])} {
    const int item = get_global_id(0);
    if (item >= ${N * H * slices}) return;
    const int n = item / ${H * slices}, row = item / ${slices} % ${H}, c = item % ${slices} * 4;
    float4 sum = 0;
    ${add_row()}
    ${row_sums.store("item * 4", "sum", 4, aligned=True)};
}
% endif

${kernel("mean", row_sums or x, y, items=[N * slices], local=[WG])} {
    const int item = get_global_id(0);
    if (item >= ${N * slices}) return;
    const int n = item / ${slices}, c = item % ${slices} * 4;
    float4 sum = 0;
    for (int row = 0; row < ${H}; row++) {
% if BY_ROWS:
        sum += ${row_sums.load(f"(n * {H} + row) * {slices * 4} + c", 4, aligned=True)};
% else:
        ${add_row()}
% endif
    }
    ${y.store(("n", "0", "0", "c") if keep_dims else ("n", "c"), f"sum / {literal(float(H * W))}", 4, aligned=True)};
}
