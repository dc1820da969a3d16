## A register tile for direct products: a work-item sums ROWS rows by `vectors` vectors of `width` columns.
<%!
def vector_width(most, columns):
    return next(width for width in (16, 8, 4, 2, 1) if width <= most and columns % width == 0)


def shape(most, count, columns):
    """The tile's vector width and number of vectors, which together divide `columns`."""
    width = vector_width(most, columns)
    return width, next(vectors for vectors in range(count, 0, -1) if columns // width % vectors == 0)
%>
<%def name="declare(name, rows, vectors, width)">
${vector("float", width)} ${name}[${rows}][${vectors}];
% for i in range(rows):
${" ".join(f"{name}[{i}][{j}] = 0;" for j in range(vectors))}
% endfor
</%def>

## Adds `depth` terms. `left(i)` is row i's factor at `k`, and `right(j)` the weights of vector j there.
<%def name="accumulate(name, rows, vectors, width, depth, left, right)">
for (int k = 0; k < ${depth}; k++) {
% for j in range(vectors):
    const ${vector("float", width)} right${j} = ${right(j)};
% endfor
% for i in range(rows):
    const float left${i} = ${left(i)};
    % for j in range(vectors):
    ${name}[${i}][${j}] += left${i} * right${j};
    % endfor
% endfor
}
</%def>

## Stores `value`, an expression in `i` and `j`, to rows `first + i` of `target` from `column` on.
<%def name="store(target, rows, vectors, width, value)">
<% columns = target.shape[-1] %>\
for (int i = 0; i < ${rows} && first + i < ${target.size // max(columns, 1)}; i++) {
    for (int j = 0; j < ${vectors}; j++) {
        const int n = column + j * ${width};
        ${target.store(f"(first + i) * {columns} + n", value, width, aligned=True, column="n")};
    }
}
</%def>
