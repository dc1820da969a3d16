// Quantised ResizeBilinear, one work-item an output element. Tables give each row's and column's two sources
// and the second one's weight. WG is the work-group size.
<%namespace name="fixed" file="fixedpoint.cl.mako"/>
<%
(_, H, W, C), (_, P, Q, _) = x.shape, y.shape
tables = plan.module("quantized/tables.py").Tables(plan, device)
number, unit = ("int", 1024) if exact else ("float", 1)
%>
% for name, (first, second, weights) in (("row", down), ("col", across)):
${fixed.table("int", f"{name}0", first, tables=tables)}
${fixed.table("int", f"{name}1", second, tables=tables)}
${fixed.table(number, f"{name}_weight", weights, tables=tables)}
% endfor
${kernel("resize", x, *tables.buffers, y, items=[y.size], local=[WG])} {
    const int i = get_global_id(0);
    if (i >= ${y.size}) return;
    const int c = i % ${C}, q = i / ${C} % ${Q}, p = i / ${C * Q} % ${P}, n = i / ${C * Q * P};
    const ${number} down1 = row_weight[p], down0 = ${unit} - down1, across1 = col_weight[q], across0 = ${unit} - across1;
    ${number} sum = 0;
% if not exact:
    // fma(a, b, 0) is a product that no compiler fuses with the sum, which would round differently.
% endif
% for col, row in ((0, 0), (0, 1), (1, 0), (1, 1)):
<% value = x.load(f"((n * {H} + row{row}[p]) * {W} + col{col}[q]) * {C} + c") %>\
    sum += ${f"{value} * down{row} * across{col}" if exact else f"fma({value} * down{row}, across{col}, 0.0f)"};
% endfor
    ${y.store("i", "(sum + (sum > 0 ? 1 : -1) * (1 << 19)) / (1 << 20)" if exact else "(int)(sum + 0.5f)")};
}
