// Quantised ${problem.op} as a matrix product, for CPUs. A work-item gathers MR rows of the patch matrix into
// private memory, then multiplies them by up to PANELS panels of packed weights, each NV vectors of VEC channels wide.
// MR x NV accumulators must fit the registers. More PANELS gather less often; fewer keep the weights in cache.
// DOT terms share a 32-bit lane and are summed by one instruction: two 16-bit ones (pmaddwd), or four bytes (VNNI).
##
## It needs a CPU, one group and one batch, adjacent channels, k > 0 and MR * k <= 2^16. With DOT = 4, VEC is 16.
<%namespace name="fixed" file="fixedpoint.cl.mako"/>
<%namespace name="dots" file="vector_dot.mako"/>
<%namespace name="operands" file="panels.mako"/>
<%
source, weights, *biases = [tensor for tensor in inputs if tensor is not None]
held = plan.module("quantized/panels.py").panels(gemm, (source.dtype, weights.dtype), (x_zero, w_zero), DOT, NV * VEC)
ints, NR, steps, panels = f"int{VEC}", held.width, held.steps, held.count
packed, offsets = plan.packed("packed", panels * steps * NR, "int32"), plan.packed("offsets", panels * NR, "int32")
tables = plan.module("quantized/tables.py").Tables(plan, device)
%>

${fixed.requantize(requant, VEC, panels * NR, tables)}
${dots.add_dot(DOT, VEC)}
${operands.pack(held, gemm, weights, biases, packed, offsets)}
${kernel("gemm", source, packed, offsets, *tables.buffers, y, items=[cdiv(gemm.m, MR), cdiv(panels, PANELS)], local=[1, 1])} {
    const int first = get_global_id(0) * ${MR};
${operands.gather_patches(held, gemm, source, MR)}\
    const int first_panel = get_global_id(1) * ${PANELS};
    for (int panel = first_panel; panel < min(first_panel + ${PANELS}, ${panels}); panel++) {
% for j in range(NV):
        const ${ints} offset${j} = ${offsets.load(f"panel * {NR} + {j * VEC}", VEC, aligned=True)};
        ${ints} ${", ".join(f"sum{i}_{j} = offset{j}" + (f" - corrections[{i}]" if held.w.rest else "") for i in range(MR))};
% endfor
        for (int step = 0; step < ${steps}; step++) {
% for j in range(NV):
            const ${ints} b${j} = ${packed.load(f"(panel * {steps} + step) * {NR} + {j * VEC}", VEC, aligned=True)};
% endfor
% for i in range(MR):
            const int a${i} = as_int(vload${DOT}(step, patches[${i}]));
% for j in range(NV):
            sum${i}_${j} = add_dot(sum${i}_${j}, a${i}, b${j});
% endfor
% endfor
        }
        const ${ints} tile[${NV * MR}] = {
% for j in range(NV):
            ${", ".join(f"sum{i}_{j}" for i in range(MR))},
% endfor
        };
        for (int j = 0, n = panel * ${NR}; j < ${NV} && n < ${gemm.n}; j++, n += ${VEC}) {
            for (int i = 0; i < min(${MR}, ${gemm.m} - first); i++) {
                const ${ints} result = requantize(tile[j * ${MR} + i], n);
                const int at = (first + i) * ${gemm.n} + n;
% if gemm.n % VEC:
                if (n + ${VEC} > ${gemm.n}) {
% for index in range(gemm.n % VEC):
                    ${y.store(f"at + {index}", lane("result", index, VEC))};
% endfor
                    continue;
                }
% endif
                ${y.store("at", "result", VEC)};
            }
        }
    }
}
