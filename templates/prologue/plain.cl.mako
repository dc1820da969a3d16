// ${problem.op}, one work-item an output element. WG is the work-group size.
<%! VIEWS = True %>\
<% feed, source = gemm.feed, plan.tensors[gemm.a] %>
${kernel("product", *feed.sources(plan), b, y, items=[y.size], local=[WG])} {
    const int i = get_global_id(0), m = i / ${gemm.n}, n = i % ${gemm.n};
    if (i >= ${y.size}) return;
% if feed.norm != "none":
    float mean = 0, squares = 0;
    % if feed.norm == "layer":
    for (int k = 0; k < ${gemm.k}; k++) mean += ${source.load(f"m * {gemm.k} + k")};
    mean /= ${gemm.k};
    % endif
    for (int k = 0; k < ${gemm.k}; k++) {
        const float deviation = ${source.load(f"m * {gemm.k} + k")} - mean;
        squares += deviation * deviation;
    }
    const float2 moments = (float2)(mean, ${feed.inverse_deviation("squares")});
% endif
    float sum = 0;
    for (int k = 0; k < ${gemm.k}; k++)
        sum += ${feed.load(plan, "m", "k", 1, True, "moments" * (feed.norm != "none"))} * ${b.load(f"k * {gemm.n} + n")};
    ${y.store("i", "sum", column="n")};
}
