// Bilinear resize on four-channel slices. It blends in float, since a sampler's own filter keeps only 8 bits of a share.
<%namespace name="pixels" file="pixels.mako"/>
<%namespace name="places" file="/resize/places.mako"/>
<% pixel = lambda row, col: x.load(("n", row, col, "c"), 4, aligned=True) %>
<%pixels:each_pixel entry="resize" sources="${[x]}">
% if x.shape == y.shape:
    const float4 value = ${pixel("p", "q")};
% else:
    ${places.neighbours("row", "p", rows)}
    ${places.neighbours("col", "q", cols)}
    float4 top = ${pixel("row0", "col0")}, bottom = ${pixel("row1", "col0")};
    top += (${pixel("row0", "col1")} - top) * col_share;
    bottom += (${pixel("row1", "col1")} - bottom) * col_share;
    const float4 value = top + (bottom - top) * row_share;
% endif
</%pixels:each_pixel>
