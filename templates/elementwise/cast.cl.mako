// Cast from ${x.dtype} to ${y.dtype}. VEC widens memory accesses; WG is the work-group size.
<%namespace name="mapping" file="map.mako"/>
% for width in sorted({1, VEC}):
<% source, target = vector(x.ctype, width), vector(y.ctype, width) %>
static inline ${target} cast${width}(${source} value) {
% if y.dtype == "bool":
    return convert_${target}(value != (${source})(0)) & 1;
% elif x.ctype == "float" and y.ctype != "float":
    // C leaves a value out of range undefined.
    return convert_${target}(convert_${vector(y.storage, width)}_sat(value));
% elif mask:
    return isnan(value) ? value : as_${target}(as_${vector("uint", width)}(value) & ${hex(mask)}u);
% else:
    return convert_${target}(value);
% endif
}
% endfor

${mapping.launch("cast", [x], y, lambda index, width: f"cast{width}({x.load(index, width, aligned=True)})", VEC, WG)}
