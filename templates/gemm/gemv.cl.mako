// A few rows times a matrix, which is bound by reading the matrix once. LANES work-items share a column of B,
// stored contiguously, and add up their parts as a team.
// LANES: more loads in flight, and a longer reduction. COLUMNS: columns in a work-group. VEC: width of a load.
<%! VIEWS = True %>\
<%namespace name="teams" file="/lib/teams.mako"/>
<%
(gemm, a), b = context["gemm"].reading(plan), plan.tensors[context["gemm"].b]
width = next(size for size in (8, 4, 2, 1) if size <= VEC and gemm.run % size == 0)
# With open rows, those past the last repeat it, and are not stored.
rows, row = (8, f"min(m, {gemm.m - 1})") if is_open(gemm.m) else (gemm.m, "m")
columns = b if gemm.b_strides == (1, gemm.k) else plan.packed("columns", gemm.n * gemm.k, b.dtype)
norm = gemm.feed.norm if gemm.feed else "none"
add = "({} + {})".format

def lanes_added(value):
    return " + ".join(lane(value, i, width) for i in range(width))
%>
## Declares `name`: the team's sum of `term` over row m's vectors x.
<%def name="add_row(name, m, term)">
    float ${name} = 0;
    #pragma unroll 4
    for (int k = lane * ${width}; k < ${gemm.k}; k += ${LANES * width}) {
        const ${vector("float", width)} x = ${a.load(f"{m * gemm.k} + k", width, True)}, term = ${term};
        ${name} += ${lanes_added("term")};
    }
    ${teams.combine(name, "float", add, LANES, LANES * COLUMNS)}
</%def>
${teams.preamble()}
% if columns is not b:
${kernel("transpose", b, columns, items=[columns.size], local=[min(64, device.max_work_group)], once=True)} {
    const int i = get_global_id(0);
    if (i < ${columns.size}) ${columns.store("i", b.load(gemm.b_index(f"i % {gemm.k}", f"i / {gemm.k}")))};
}
% endif

${kernel("gemv", *gemm.sources(plan), columns, y, items=[LANES * gemm.n], local=[LANES * COLUMNS])} {
    const int lane = get_local_id(0) % ${LANES}, n = get_global_id(0) / ${LANES};
    const int column = min(n, ${gemm.n - 1}) * ${gemm.k};
% if norm != "none":
    float2 moments[${rows}];
    % for m in range(rows):
        % if norm == "layer":
    ${add_row(f"row_sum{m}", m, "x")}
        % endif
    const float mean${m} = ${f"row_sum{m} / {gemm.k}" if norm == "layer" else 0};
    ${add_row(f"squares{m}", m, f"(x - mean{m}) * (x - mean{m})")}
    moments[${m}] = (float2)(mean${m}, ${gemm.feed.inverse_deviation(f"squares{m}")});
    % endfor
% endif
    ${vector("float", width)} sum[${rows}];
    #pragma unroll
    for (int m = 0; m < ${rows}; m++) sum[m] = 0;
    #pragma unroll 8
    for (int step = 0; step < ${cdiv(gemm.k, LANES * width)}; step++) {
        const int k = (step * ${LANES} + lane) * ${width};
% if gemm.k % (LANES * width):
        if (k >= ${gemm.k}) continue;
% endif
        const ${vector("float", width)} weights = ${columns.load("column + k", width, True)};
        #pragma unroll
        for (int m = 0; m < ${rows}; m++)
% if gemm.feed:
            sum[m] += weights * ${gemm.feed.load(plan, "m", "k", width, True, "moments[m]" * (norm != "none"))};
% else:
            sum[m] += weights * ${a.load(f"{gemm.a_start('0')}{gemm.origin(row)} + k * {gemm.channel_stride}", width, True)};
% endif
    }
% for m in range(rows):
    float total${m} = ${lanes_added(f"sum[{m}]")};
    ${teams.combine(f"total{m}", "float", add, LANES, LANES * COLUMNS)}
% endfor
    if (lane > 0 || n >= ${gemm.n}) return;
% for m in range(rows):
    ${f"if ({m} < {gemm.m}) " if is_open(gemm.m) else ""}${y.store(f"{m * gemm.n} + n", f"total{m}")};
% endfor
}
