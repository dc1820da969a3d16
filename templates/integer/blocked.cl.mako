// Integer ${problem.op} for CPUs. A work-item sums MR rows by NV vectors of VEC columns, DOT terms an instruction.
// Neighbouring work-items share a panel of weights, so it is read from memory once; the first of them fetch the next.
<%namespace name="cpu" file="lib/gemm_cpu.mako"/>
<%namespace name="dots" file="lib/lane_dots.mako"/>
<%namespace name="operands" file="operands.mako"/>
<%
ints, panel = f"int{VEC}", NV * VEC
held = plan.module("integer/operands.py").Operands(plan, gemm, DOT, panel)
%>
${cpu.define_fetch()}
${dots.define_reduced(VEC) if DOT == 4 and (VEC < 16 or "cpu_avx512_vnni" not in device.extensions) else dots.define(VEC, DOT)}
${operands.prepare(held)}

${kernel("product", held.rows, held.columns, *held.read_by_finish, y, items=[cdiv(gemm.m, MR), cdiv(gemm.n, panel), gemm.batch], local=[1, 1, 1])} {
    const int first = get_global_id(0) * ${MR}, column = get_global_id(1) * ${panel}, batch = get_global_id(2);
    __global const int *words = ${held.columns} + (batch * ${held.padded_n} + column) * ${held.steps};
    __global const int *ahead = words + (${panel} + min((int)get_global_id(0), ${NV - 1}) * ${VEC}) * ${held.steps};
% for i in range(MR):
    __global const int *row${i} = (__global const int *)${held.rows} + (batch * ${gemm.m} + min(first + ${i}, ${gemm.m - 1})) * ${held.steps};
    ${ints} ${", ".join(f"sum{i}_{j} = 0" for j in range(NV))};
% endfor
    for (size_t step = 0; step < ${held.steps}; step++) {
        FETCH(ahead + step * ${VEC});
% for j in range(NV):
        const ${ints} b${j} = ((__global const ${ints} *)words)[step * ${NV} + ${j}];
% endfor
% for i in range(MR):
    % for j in range(NV):
        sum${i}_${j} = add_dot(sum${i}_${j}, row${i}[step], b${j});
    % endfor
% endfor
    }
    const ${ints} tile[${NV * MR}] = {${", ".join(f"sum{i}_{j}" for j in range(NV) for i in range(MR))}};
    for (int j = 0, n = column; j < ${NV} && n < ${gemm.n}; j++, n += ${VEC}) {
        for (int i = 0; i < min(${MR}, ${gemm.m} - first); i++) {
            const ${y.ctype}${VEC} result = convert_${y.ctype}${VEC}(${held.finished(f"tile[j * {MR} + i]", "first + i", "n", VEC)});
            const int at = ${gemm.y_index("first + i", "n", "batch")};
% if gemm.n % VEC:
            if (n + ${VEC} > ${gemm.n}) {
    % for index in range(gemm.n % VEC):
                ${y.store(f"at + {index}", lane("result", index, VEC), column=f"n + {index}")};
    % endfor
                continue;
            }
% endif
            ${y.store("at", "result", VEC, aligned=gemm.n % VEC == 0, column="n")};
        }
    }
}
