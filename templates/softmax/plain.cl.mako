// ${problem.op}: each work-item takes one row, and passes over it three times: maximum, sum, output.
// VEC is the vector width; WG is the work-group size.
<%
vectors = plan.module("lib/vectors.py")
width = VEC if is_open(length) else vectors.widest(VEC, length)
whole = length // width * width
# The row's whole vectors, then what is left of it.
spans = [(start, end, step) for start, end, step in ((0, whole, width), (whole, length, 1)) if not same(start, end)]
logarithm = problem.op == "LogSoftmax"
# A float32 output can hold the powers between passes, which saves computing them twice.
parks_powers = not logarithm and y.dtype == "float32"

def result(step):
    if logarithm:
        return f"({x.load('row + i', step)} - top) - log_total"
    power = y.load("row + i", step) if parks_powers else f"exp({x.load('row + i', step)} - top)"
    return f"{power} * scale"
%>
${kernel("softmax", x, y, items=[rows], local=[WG])} {
    if (get_global_id(0) >= ${rows}) return;
    const int row = get_global_id(0) * ${length};

    // A NaN is passed over here, and reaches every output through the sum.
    ${vector("float", width)} tops = -INFINITY;
    for (int i = 0; i < ${whole}; i += ${width}) tops = fmax(tops, ${x.load("row + i", width)});
    ${vectors.fold_lanes("float", "top", "tops", width, "fmax({}, {})".format)}
% if not same(whole, length):
    for (int i = ${whole}; i < ${length}; i++) top = fmax(top, ${x.load("row + i")});
% endif

    ${vector("float", width)} totals = 0.0f;
% for start, end, step in spans:
    for (int i = ${start}; i < ${end}; i += ${step}) {
        const ${vector("float", step)} power = ${plan.exp(step)}(${x.load("row + i", step)} - top);
        ${"totals" if step == width else "totals.s0"} += power;
    % if parks_powers:
        ${f"{y}[row + i] = power" if step == 1 else f"vstore{step}(power, 0, {y} + row + i)"};
    % endif
    }
% endfor
    ${vectors.fold_lanes("float", "total", "totals", width, "{} + {}".format)}

    const float ${"log_total = log(total)" if logarithm else "scale = 1.0f / total"};
% for start, end, step in spans:
    for (int i = ${start}; i < ${end}; i += ${step}) ${y.store("row + i", result(step), step, column="i")};
% endfor
}
