// (a b)^2 - a^2 b^2 in one pass: each term is added to one sum, and its square to another.
// A work-item takes ROWS rows by up to NV vectors of VEC columns; WG is the work-group size.
<%namespace name="tile" file="lib/row_tile.mako"/>
<%
width, vectors = tile.module.shape(VEC, NV, N)
across = N // (width * vectors)
%>
${kernel("squared_mat_sub", a, b, y, items=[cdiv(M, ROWS) * across], local=[WG])} {
    const int first = get_global_id(0) / ${max(across, 1)} * ${ROWS};
    const int column = get_global_id(0) % ${max(across, 1)} * ${width * vectors};
    if (first >= ${M}) return;
    ${tile.declare("sums", ROWS, vectors, width)}
    ${tile.declare("squares", ROWS, vectors, width)}
    for (int k = 0; k < ${K}; k++) {
% for j in range(vectors):
        const ${vector("float", width)} right${j} = ${b.load(f"k * {N} + column + {j * width}", width, aligned=True)};
% endfor
% for i in range(ROWS):
        const float left${i} = ${a.load(f"min(first + {i}, {M - 1}) * {K} + k")};
    % for j in range(vectors):
        const ${vector("float", width)} term${i}_${j} = left${i} * right${j};
        sums[${i}][${j}] += term${i}_${j};
        squares[${i}][${j}] += term${i}_${j} * term${i}_${j};
    % endfor
% endfor
    }
    ${tile.store(y, ROWS, vectors, width, "(sums[i][j] * sums[i][j] - squares[i][j])")}
}
