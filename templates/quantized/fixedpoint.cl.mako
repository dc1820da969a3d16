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

## The same for a CPU's vectors and factors below 1/2, in about half the instructions. Unless `signs` matter, a negative
## result may be a step too near zero.
<%def name="shrink(rounding, width, signs)">
<%
ints, longs = f"int{width}", f"long{width // 2}"

def picked(name, lanes):
    return f"as_{longs}(shuffle({name}, (uint{width})({', '.join(map(str, lanes))})))"

odd_lanes = [index | 1 for index in range(width)]
upper_halves = ", ".join(str(index | 1 if index % 2 == 0 else width + index) for index in range(width))
%>\
// Takes the lower half of each 64-bit lane, which compilers multiply in one instruction. Both roundings are one sum.
static inline ${longs} rounded_product(${longs} x, ${longs} multiplier, ${longs} right) {
    const ${longs} halves = ((${longs})(1L << 31) << (right & 31)) + ${2**30 * (rounding == "twice")};
    return (x << 32 >> 32) * (multiplier << 32 >> 32) + halves${" - (x & (1L << 31))" * (signs and rounding == "twice")};
}

static inline ${ints} shrink(${ints} x, ${ints} multiplier, ${ints} shift) {
    const ${ints} right = max(~shift, (${ints})(0));
    const ${longs} even = rounded_product(as_${longs}(x), as_${longs}(multiplier), as_${longs}(right));
    const ${longs} odd = rounded_product(${", ".join(picked(name, odd_lanes) for name in ("x", "multiplier", "right"))});
    return shuffle2(as_${ints}(even), as_${ints}(odd), (uint${width})(${upper_halves})) >> right;
}
</%def>

<%def name="call(rescaling, value, width=1, function='rescale')">\
<% cast = lambda ctype, number: f"({ctype}{width})({number})" if width > 1 else number %>\
${function}(${value}, ${", ".join(cast(ctype, f"{values[0]}{'u' * (ctype == 'uint')}") for ctype, _, values in multiplier_columns(rescaling, device))}, ${cast("int", rescaling.shifts[0])})\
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
shrinks = device.kind == "cpu" and device.int64 and width >= 4 and rescaling.only_shrinks
function = "shrink" if shrinks else "rescale"
%>\
${rescale(rescaling.rounding, width)}
${shrink(rescaling.rounding, width, requant.low < requant.zero) if shrinks else ''}
% if len(rescaling.multipliers) > 1:
    % for ctype, name, values in columns:
${table(ctype, name, values, channels, tables)}
    % endfor
${table("char", "shifts", [max(shift, -128) for shift in rescaling.shifts], channels, tables)}
% endif
<% buffers = tables.buffers if tables else [] %>\
static inline ${ints} requantize(${ints} sum, int channel${"".join(f", {buffer.parameter}" for buffer in buffers)}) {
% if len(rescaling.multipliers) > 1:
    const ${ints} steps = ${function}(sum, ${", ".join(load(name) for _, name, _ in columns)}, convert_${ints}(${load("shifts")}));
% else:
    const ${ints} steps = ${call(rescaling, "sum", width, function)};
% endif
% if shrinks:
    return clamp(steps + ${requant.zero}, (${ints})(${requant.low}), (${ints})(${requant.high}));
% else:
    return ${stored(requant, "steps", width)};
% endif
}
% if buffers:
#define requantize(sum, channel) requantize(sum, channel, ${", ".join(map(str, buffers))})
% endif
</%def>
