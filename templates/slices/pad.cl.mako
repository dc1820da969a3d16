// Zero padding on four-channel slices. The channels added in front must be whole slices.
<%namespace name="pixels" file="pixels.mako"/>
<%pixels:each_pixel entry="pad" sources="${[x]}">
% for name, (before, _) in zip("npqc", paddings):
    const int from_${name} = ${name} - ${before};
% endfor
    const bool inside = ${" && ".join(f"from_{name} >= 0 && from_{name} < {extent}" for name, extent in zip("npqc", x.shape))};
    const float4 value = ${x.load(("from_n", "from_p", "from_q", "from_c"), 4, aligned=True, inside="inside")};
</%pixels:each_pixel>
