## Writing the result of a matrix product described by gemm/view.py.

## Stores the vector variable `value` at row m, from column n on (a multiple of `width`), up to the row's end.
## `inside` promises that it ends before that, which lets the epilogue's loads start together.
<%def name="put(gemm, out, value, width, m, n, batch='batch', inside=False)">
<%
def store(text, lanes, first, aligned=False):
    column = gemm.y_column(first, batch) if same(out.shape[-1:], [gemm.y_row]) else None
    return out.store(gemm.y_index(m, first, batch), text, lanes, aligned, column)
%>
% if inside:
${store(value, width, n, True)};
% elif is_multiple(gemm.n, width):
if (${n} < ${gemm.n}) ${store(value, width, n, True)};
% else:
if (${n} + ${width} <= ${gemm.n}) ${store(value, width, n)};
else if (${n} < ${gemm.n}) {
% if is_open(gemm.n):
    const ${out.ctype} lanes[] = {${", ".join(lane(value, index, width) for index in range(width))}};
    #pragma unroll 1
    for (int e = 0; ${n} + e < ${gemm.n}; e++) ${store("lanes[e]", 1, f"{n} + e")};
% else:
% for index in range(gemm.n % width):
    ${store(lane(value, index, width), 1, f"{n} + {index}")};
% endfor
% endif
}
% endif
</%def>

## Adds up the `splits` copies of the output in `partial`.
<%def name="add_splits(name, partial, out, splits)">
<% width = 4 if is_multiple(out.size, 4) else 1 %>
${kernel(name, partial, out, items=[out.size // width], local=[min(128, device.max_work_group)])} {
    const int i = get_global_id(0) * ${width};
    if (i >= ${out.size}) return;
    ${vector("float", width)} sum = 0;
    #pragma unroll
    for (int split = 0; split < ${splits}; split++) sum += ${partial.load(f"split * {out.size} + i", width, True)};
    ${out.store("i", "sum", width, True)};
}
</%def>
