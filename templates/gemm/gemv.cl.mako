// A few rows times a matrix, which is bound by reading the matrix once. LANES work-items share a column of B,
// stored contiguously, and add up their parts in local memory.
// LANES: more loads in flight, and a longer reduction. COLUMNS: columns in a work-group. VEC: width of a load.
<%
a, b = plan.tensors[gemm.a], plan.tensors[gemm.b]
width = next(size for size in (8, 4, 2, 1) if size <= VEC and gemm.run % size == 0)
columns = b if gemm.b_strides == (1, gemm.k) else plan.packed("columns", gemm.n * gemm.k, b.dtype)
%>
% if columns is not b:
${kernel("transpose", b, columns, items=[columns.size], local=[min(64, device.max_work_group)], once=True)} {
    const int i = get_global_id(0);
    if (i < ${columns.size}) ${columns.store("i", b.load(gemm.b_index(f"i % {gemm.k}", f"i / {gemm.k}")))};
}
% endif

${kernel("gemv", a, columns, y, items=[LANES, gemm.n], local=[LANES, COLUMNS])} {
    __local float parts[${gemm.m}][${COLUMNS}][${LANES}];
    const int lane = get_local_id(0), own = get_local_id(1), n = get_global_id(1);
    const int column = min(n, ${gemm.n - 1}) * ${gemm.k};
    ${vector("float", width)} sum[${gemm.m}];
    #pragma unroll
    for (int m = 0; m < ${gemm.m}; m++) sum[m] = 0;
    #pragma unroll 8
    for (int step = 0; step < ${cdiv(gemm.k, LANES * width)}; step++) {
        const int k = (step * ${LANES} + lane) * ${width};
% if gemm.k % (LANES * width):
        if (k >= ${gemm.k}) continue;
% endif
        const ${vector("float", width)} weights = ${columns.load("column + k", width, True)};
        #pragma unroll
        for (int m = 0; m < ${gemm.m}; m++)
            sum[m] += weights * ${a.load(f"m * {gemm.pixel_stride} + k * {gemm.channel_stride}", width, True)};
    }
    #pragma unroll
    for (int m = 0; m < ${gemm.m}; m++) parts[m][own][lane] = ${" + ".join(lane("sum[m]", i, width) for i in range(width))};
    for (int reach = ${LANES // 2}; reach > 0; reach /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int m = 0; m < ${gemm.m} && lane < reach; m++) parts[m][own][lane] += parts[m][own][lane + reach];
    }
    for (int m = 0; m < ${gemm.m} && lane == 0 && n < ${gemm.n}; m++) ${y.store(f"m * {gemm.n} + n", "parts[m][own][0]")};
}
