// A stack of small dense layers with Relu, in one launch. A work-group of WG work-items takes ROWS rows through every
// layer, keeping each layer's results in local memory. A work-item sums up to VEC columns at a time.
<%namespace name="tile" file="lib/row_tile.mako"/>
<% pitch = max(*widths, 1) %>
${kernel("repeated_dense", x, *w, *b, y, items=[cdiv(M, ROWS) * WG], local=[WG])} {
    __local float held[2][${ROWS}][${pitch}];
    const int first = get_group_id(0) * ${ROWS};
% for layer, (weights, bias) in enumerate(zip(w, b)):
<%
depth, columns = weights.shape
width, vectors = tile.module.shape(VEC, 2 if WG == 1 else 1, columns)
%>
    for (int column = get_local_id(0) * ${width * vectors}; column < ${columns}; column += ${WG * width * vectors}) {
        ${tile.declare("sums", ROWS, vectors, width)}
        ${tile.accumulate(
            "sums", ROWS, vectors, width, depth,
            lambda i: f"held[{1 - layer % 2}][{i}][k]" if layer else x.load(f"min(first + {i}, {M - 1}) * {depth} + k"),
            lambda j: weights.load(f"k * {columns} + column + {j * width}", width, aligned=True),
        )}
        for (int i = 0; i < ${ROWS}; i++) {
            for (int j = 0; j < ${vectors}; j++) {
                sums[i][j] += ${bias.load(f"column + j * {width}", width, aligned=True)};
                sums[i][j] = sums[i][j] < 0.0f ? 0.0f : sums[i][j];
    % if layer < len(w) - 1 and width > 1:
                vstore${width}(sums[i][j], j, held[${layer % 2}][i] + column);
    % elif layer < len(w) - 1:
                held[${layer % 2}][i][column + j] = sums[i][j];
    % endif
            }
        }
    % if layer == len(w) - 1:
        ${tile.store(y, ROWS, vectors, width, "sums[i][j]")}
    % endif
    }
    % if WG > 1:
    barrier(CLK_LOCAL_MEM_FENCE);
    % endif
% endfor
}
