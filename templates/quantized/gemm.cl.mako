// Quantised ${problem.op} as a matrix product, for CPUs. A work-item gathers up to TILES tiles of MR rows of the patch
// matrix into private memory, then multiplies them by up to PANELS panels of packed weights, each NV vectors of VEC
// channels wide. MR x NV accumulators must fit the registers. More TILES and PANELS reuse more; fewer share out better.
// DOT terms share a 32-bit lane and are summed by one instruction: two 16-bit ones (pmaddwd), or four bytes (VNNI).
##
## It needs a CPU, one group, k > 0 and TILES * MR * k <= 2^18. With DOT = 4, VEC is 16.
<%namespace name="fixed" file="fixedpoint.cl.mako"/>
<%namespace name="dots" file="/lib/lane_dots.mako"/>
<%namespace name="cpu" file="/lib/gemm_cpu.mako"/>
<%namespace name="operands" file="panels.mako"/>
<%
source, weights, *biases = [tensor for tensor in inputs if tensor is not None]
held = plan.module("quantized/panels.py").panels(gemm, (source.dtype, weights.dtype), (x_zero, w_zero), DOT, NV * VEC)
ints, NR, steps, panels = f"int{VEC}", held.width, held.steps, held.count
packed = plan.packed("packed", held.matrices * panels * held.words, "int32")
tables = plan.module("quantized/tables.py").Tables(plan, device)
tiles = cdiv(gemm.m, MR)
down, across = cdiv(tiles, TILES), cdiv(panels, PANELS)
most_tiles = cdiv(tiles, down)
# Neighbouring tasks share the larger operand's block.
row_task, column_task = (f"task % {down}", f"task / {down}") if gemm.n > gemm.m else (f"task / {across}", f"task % {across}")
%>

${fixed.requantize(requant, VEC, panels * NR, tables)}
${dots.define(VEC, DOT)}
${cpu.define_fetch()}
${operands.pack(held, gemm, weights, biases, packed, VEC)}
${kernel("gemm", source, packed, *tables.buffers, y, items=[down * across, gemm.batch], local=[1, 1])} {
    const uint task = get_global_id(0), batch = get_global_id(1);
    const int first_tile = ${operands.even_share(row_task, tiles, down)}, tiles = ${operands.even_share(f"{row_task} + 1", tiles, down)} - first_tile;
    const int first = first_tile * ${MR};
${operands.gather_patches(held, gemm, source, most_tiles * MR, f"tiles * {MR}")}\
    for (int panel = ${operands.even_share(column_task, panels, across)}; panel < ${operands.even_share(f"{column_task} + 1", panels, across)}; panel++) {
        __global const ${ints} *weights = (__global const ${ints} *)(packed + (${f"batch * {panels} + " * (held.matrices > 1)}panel) * ${held.words});
        for (int row = 0; row < tiles * ${MR}; row += ${MR}) {
% for j in range(NV):
            ${ints} ${", ".join(f"sum{i}_{j} = weights[{j}]" + (f" - corrections[row + {i}]" if held.w.rest else "") for i in range(MR))};
% endfor
            // Each tile fetches its part of the next panel.
            __global const int *ahead = (__global const int *)weights + ${held.words} + row / ${MR} % ${NV} * ${steps * VEC};
            #pragma unroll 1
            for (size_t step = 0; step < ${steps}; step++) {
                const ${ints} ${", ".join(f"b{j} = weights[(step + 1) * {NV} + {j}]" for j in range(NV))};
% if panels > 1:
    % for line in range(cdiv(NV, most_tiles)):
                FETCH(ahead + (step * ${cdiv(NV, most_tiles)} + ${line}) * ${VEC});
    % endfor
% endif
% for i in range(MR):
                const int a${i} = as_int(vload${DOT}(step, patches[row + ${i}]));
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
            const int m = first + row, rows = ${f"min({MR}, {gemm.m} - m)" if gemm.m % MR else MR};
            #pragma unroll 1
            for (int j = 0, n = panel * ${NR}; j < ${NV} && n < ${gemm.n}; j++, n += ${VEC}) {
                #pragma unroll
                for (int i = 0; i < ${MR}; i++) {
                    if (i >= rows) break;
                    const ${ints} result = requantize(tile[j * ${MR} + i], n);
                    const size_t at = (size_t)(batch * ${gemm.m} + m) * ${gemm.n} + n + i * ${gemm.n};
% if gemm.n % VEC:
                    if (n + ${VEC} > ${gemm.n}) {
    % for start, width in held.pieces(gemm.n % VEC):
                        ${y.store(f"at + {start}", f"({vector('int', width)})({', '.join(lane('result', start + index, VEC) for index in range(width))})", width)};
    % endfor
                        continue;
                    }
% endif
                    ${y.store("at", "result", VEC)};
                }
            }
        }
    }
}
