// Nearest-neighbour resize on four-channel slices.
<%namespace name="pixels" file="pixels.mako"/>
<%namespace name="places" file="/resize/places.mako"/>
<%pixels:each_pixel entry="resize" sources="${[x]}">
    const int row = ${places.nearest("p", rows)}, col = ${places.nearest("q", cols)};
    const float4 value = ${x.load(("n", "row", "col", "c"), 4, aligned=True)};
</%pixels:each_pixel>
