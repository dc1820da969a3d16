// Attention for any GPU. A work-group takes BM queries through all their keys, 8 * TN at a time. Queries, keys and
// values pass through local memory in slabs of 32 columns, so its size does not depend on the head's.
//
// Eight neighbouring work-items share TM rows. Number `lane` of them holds, of each such row,
//     the scores of keys   lane, lane + 8, lane + 16, ...
//     the sums of columns  4 * lane to 4 * lane + 3 of each slab
//
// BM: queries that share each load of the keys. TM x TN: a work-item's scores, in registers.
<%namespace name="scores" file="scores.mako"/>
<% threads, BN, slabs, apart = 8 * BM // TM, 8 * TN, cdiv(E, 32), BM // TM %>
## Copies `rows` rows from `first_row` on, and 32 columns from `first_column` on. What the matrix lacks is zero.
<%def name="stage(to, tensor, view, first_row, rows, first_column)">
<% height, columns = view.shape[-2:] %>
#pragma unroll
for (int turn = 0; turn < ${cdiv(rows, apart)}; turn++) {
    const int i = turn * ${apart} + own, column = ${first_column} + lane * 4;
    const int from = ${tensor}_first + (${first_row} + i) * ${view.pitch} + column * ${view.step};
    float4 four = 0;
    if (${first_row} + i < ${height}) {
% if view.run >= 4:
        if (column < ${columns}) four = ${tensor.load("from", 4, True)};
% else:
% for e in range(4):
        if (column + ${e} < ${columns}) four.s${e} = ${tensor.load(f"from + {e * view.step}")};
% endfor
% endif
    }
    ${f"if (i < {rows}) " if rows % apart else ""}${to}[i * 9 + lane] = four;
}
</%def>
<%def name="each(name, count)">
#pragma unroll
for (int ${name} = 0; ${name} < ${count}; ${name}++)\
</%def>
${scores.signature("attend", [cdiv(T, BM) * heads * threads], [threads])} {
    // Rows are an odd number of vectors long, to spread them over the banks. `left` holds queries, then powers.
    __local float4 left[${BM * max(9, 2 * TN + 1)}], right[${BN * 9}];
    __local float lanes[${BM}][8];
    const int lane = get_local_id(0) % 8, own = get_local_id(0) / 8, head = get_group_id(0) / ${cdiv(T, BM)};
    const int first_row = (${cdiv(T, BM) - 1} - get_group_id(0) % ${cdiv(T, BM)}) * ${BM};
    ${scores.find_head("head")}
    float4 sums[${slabs}][${TM}];
    float top[${TM}], total[${TM}];
    ${each("m", TM)} {
        top[m] = -FLT_MAX, total[m] = 0;
        ${each("slab", slabs)} sums[slab][m] = 0;
    }
    for (int first_key = 0; first_key < ${scores.seen(f"first_row + {BM - 1}")}; first_key += ${BN}) {
        float score[${TM}][${TN}];
        ${each("i", TM * TN)} score[i / ${TN}][i % ${TN}] = 0;
        for (int first_column = 0; first_column < ${D}; first_column += 32) {
            barrier(CLK_LOCAL_MEM_FENCE);
            ${stage("left", q, queries, "first_row", BM, "first_column")}
            ${stage("right", k, keys, "first_key", BN, "first_column")}
            barrier(CLK_LOCAL_MEM_FENCE);
            #pragma unroll 2
            for (int d = 0; d < ${min(cdiv(D, 4), 8)}; d++) {
                ${each("n", TN)} {
                    const float4 b = right[(n * 8 + lane) * 9 + d];
                    ${each("m", TM)} {
                        const float4 a = left[(m * ${apart} + own) * 9 + d];
                        score[m][n] = score[m][n] + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
                    }
                }
            }
        }
        ${each("m", TM)} {
            const int row = first_row + m * ${apart} + own;
            float higher = top[m];
            ${each("n", TN)} {
                const int key = first_key + n * 8 + lane;
                ${scores.adjust("score[m][n]", "row", "key")}
                score[m][n] = key < ${scores.seen("row")} ? score[m][n] : -INFINITY;
                higher = fmax(higher, score[m][n]);
            }
            lanes[m * ${apart} + own][lane] = higher;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        ${each("m", TM)} {
            float higher = top[m];
            ${each("other", 8)} higher = fmax(higher, lanes[m * ${apart} + own][other]);
            const float kept = exp(top[m] - higher);
            top[m] = higher;
            total[m] *= kept;
            ${each("slab", slabs)} sums[slab][m] *= kept;
            ${each("n", TN)} {
                const float power = exp(score[m][n] - higher);
                total[m] += power;
                ((__local float *)(left + (m * ${apart} + own) * ${2 * TN + 1}))[n * 8 + lane] = power;
            }
        }
        ${each("slab", slabs)} {
            if (slab) barrier(CLK_LOCAL_MEM_FENCE);
            ${stage("right", v, values, "first_key", BN, "slab * 32")}
            barrier(CLK_LOCAL_MEM_FENCE);
            #pragma unroll 2
            for (int n = 0; n < ${2 * TN}; n++) {
                const float4 ${", ".join(f"b{e} = right[(n * 4 + {e}) * 9 + lane]" for e in range(4))};
                ${each("m", TM)} {
                    const float4 a = left[(m * ${apart} + own) * ${2 * TN + 1} + n];
                    sums[slab][m] = sums[slab][m] + a.x * b0 + a.y * b1 + a.z * b2 + a.w * b3;
                }
            }
        }
    }
    ${each("m", TM)} lanes[m * ${apart} + own][lane] = total[m];
    barrier(CLK_LOCAL_MEM_FENCE);
    ${each("m", TM)} {
        const int row = first_row + m * ${apart} + own;
        float whole = 0;
        ${each("other", 8)} whole += lanes[m * ${apart} + own][other];
        ${each("slab", slabs)} {
            const int column = slab * 32 + lane * 4, to = y_first + row * ${results.pitch} + column;
            const float4 four = ${scores.normalised("sums[slab][m]", "whole", "float4")};
% if results.run >= 4:
            if (row < ${T} && column < ${E}) ${y.store("to", "four", 4, True)};
% else:
% for e in range(4):
            if (row < ${T} && column + ${e} < ${E}) ${y.store(f"to + {e}", f"four.s{e}")};
% endfor
% endif
        }
    }
}
