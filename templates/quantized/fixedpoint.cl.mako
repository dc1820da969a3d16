## Integer rescaling on vectors of `width`; fixedpoint.py is the same arithmetic in NumPy.
<%namespace name="narrow" file="rescale32.mako"/>
<%!
def multiplier_columns(rescaling, device):
    """The C type, the name and the values of each argument that rescale() takes for the multipliers."""
    if rescaling.rounding != "float64" or device.int64:
        return [("long" if rescaling.rounding == "float64" else "int", "multipliers", rescaling.multipliers)]
    upper, lower = zip(*(divmod(multiplier << 11, 2**32) for multiplier in rescaling.multipliers))
    return [("uint", "upper_multipliers", upper), ("uint", "lower_multipliers", lower)]
%>
## With `tables` (tables.py), one that constant memory has no room for is a buffer, which a launch fills once.
<%def name="table(ctype, name, values, length=0, tables=None)">
<%
suffix = {"long": "L", "uint": "u"}.get(ctype, "")
items = [f"{value}{suffix}" if isinstance(value, int) else literal(value) for value in values]
buffer = tables and tables.buffer_for(ctype, name, max(length, len(items)))
items += ["0"] * ((buffer.size if buffer else length) - len(items))
%>\
% if buffer:
${kernel(f"fill_{name}", buffer, items=[1], local=[1], once=True)} {
    % for start in range(0, len(items), 16):
    vstore16((${ctype}16)(${", ".join(items[start : start + 16])}), ${start // 16}, ${name});
    % endfor
}
% else:
__constant ${ctype} ${name}[${len(items)}] = {
    % for start in range(0, len(items), 8):
    ${", ".join(items[start : start + 8])},
    % endfor
};
% endif
</%def>

## rescale(x, multiplier, shift) is x times the real factor that the pair stands for.
<%def name="rescale(rounding, width=1)">
<% ints, longs, ulongs = (vector(ctype, width) for ctype in ("int", "long", "ulong")) %>\
% if rounding == "twice":
${"" if device.int64 else narrow.high_product(width)}\
// x * multiplier / 2^31 with halves rounded up, then / 2^-shift with halves rounded away from zero.
static inline ${ints} rescale(${ints} x, ${ints} multiplier, ${ints} shift) {
    const ${ints} right = max(-shift, (${ints})(0)), mask = (${ints})(INT_MAX) >> (31 - right);
    % if device.int64:
    const ${longs} product = convert_${longs}(x << max(shift, (${ints})(0))) * convert_${longs}(multiplier);
    const ${ints} high = convert_${ints}((product + (1 << 30)) >> 31);
    % else:
    const ${ints} high = high_product(x << max(shift, (${ints})(0)), multiplier);
    % endif
    return (high >> right) - (((mask >> 1) - (high >> 31) - (high & mask)) >> 31);
}
% elif not device.int64:
${narrow.once(width) if rounding == "once" else narrow.as_float64(width)}
% elif rounding == "once":
// x * multiplier / 2^(31 - shift), with halves rounded up.
static inline ${ints} rescale(${ints} x, ${ints} multiplier, ${ints} shift) {
    const ${longs} halves = convert_${longs}(x) * convert_${longs}(multiplier) >> convert_${longs}(30 - shift);
    return convert_${ints}_sat((halves + 1) >> 1);
}
% else:
// round((double)x * factor) without doubles, where factor = multiplier / 2^(53 - shift).
static inline ${ints} rescale(${ints} x, ${longs} multiplier, ${ints} shift) {
    const ${ulongs} size = convert_${ulongs}(abs(x)), lead = clz(size) - 1;
    ${ulongs} product = mul_hi(size << lead, as_${ulongs}(multiplier) << 11);
    product += (${ulongs})(256) << (product >> 62);  // half of a double's last place
    const ${ulongs} halves = product >> convert_${ulongs}(min(convert_${ints}(lead) - shift - 1, (${ints})(63)));
    const ${ints} rounded = convert_${ints}_sat((halves + 1) >> 1);
    return x < 0 ? -rounded : rounded;
}
% endif
</%def>

<%def name="call(rescaling, value, width=1)">\
<% cast = lambda ctype, number: f"({ctype}{width})({number})" if width > 1 else number %>\
rescale(${value}, ${", ".join(cast(ctype, f"{values[0]}{'u' * (ctype == 'uint')}") for ctype, _, values in multiplier_columns(rescaling, device))}, ${cast("int", rescaling.shifts[0])})\
</%def>

## Bounds are spelled as vectors throughout, because Oclgrind gets the forms with scalar bounds wrong.
<%def name="stored(requant, steps, width)">\
<% ints = vector("int", width) %>\
clamp(${steps}, (${ints})(${requant.low - requant.zero}), (${ints})(${requant.high - requant.zero})) + ${requant.zero}\
</%def>

## requantize(sum, channel) gives the stored values of `width` channels; its tables are padded to `channels`.
## With `tables`, a kernel that calls it must take `tables.buffers` as arguments.
<%def name="requantize(requant, width=1, channels=0, tables=None)">
<%
rescaling, ints = requant.rescaling, vector("int", width)
columns = multiplier_columns(rescaling, device)
load = lambda name: f"vload{width}(0, {name} + channel)" if width > 1 else f"{name}[channel]"
%>\
${rescale(rescaling.rounding, width)}
% if len(rescaling.multipliers) > 1:
    % for ctype, name, values in columns:
${table(ctype, name, values, channels, tables)}
    % endfor
${table("char", "shifts", [max(shift, -128) for shift in rescaling.shifts], channels, tables)}
% endif
<% buffers = tables.buffers if tables else [] %>\
static inline ${ints} requantize(${ints} sum, int channel${"".join(f", {buffer.parameter}" for buffer in buffers)}) {
% if len(rescaling.multipliers) > 1:
    const ${ints} steps = rescale(sum, ${", ".join(load(name) for _, name, _ in columns)}, convert_${ints}(${load("shifts")}));
% else:
    const ${ints} steps = ${call(rescaling, "sum", width)};
% endif
    return ${stored(requant, "steps", width)};
}
% if buffers:
#define requantize(sum, channel) requantize(sum, channel, ${", ".join(map(str, buffers))})
% endif
</%def>
