## Integer rescaling on vectors of `width`; fixedpoint.py is the same arithmetic in NumPy.

<%def name="table(ctype, name, values, length=0)">
<% items = [f"{value}{'L' if ctype == 'long' else ''}" if isinstance(value, int) else literal(value) for value in values] %>\
<% items += ["0"] * (length - len(items)) %>\
__constant ${ctype} ${name}[${len(items)}] = {
% for start in range(0, len(items), 8):
    ${", ".join(items[start : start + 8])},
% endfor
};
</%def>

## rescale(x, multiplier, shift) is x times the real factor that the pair stands for.
<%def name="rescale(rounding, width=1)">
<% ints, longs, ulongs = (vector(ctype, width) for ctype in ("int", "long", "ulong")) %>\
% if rounding == "twice":
// x * multiplier / 2^31 with halves rounded up, then / 2^-shift with halves rounded away from zero.
static inline ${ints} rescale(${ints} x, ${ints} multiplier, ${ints} shift) {
    const ${ints} right = max(-shift, (${ints})(0)), mask = (${ints})(INT_MAX) >> (31 - right);
    const ${longs} product = convert_${longs}(x << max(shift, (${ints})(0))) * convert_${longs}(multiplier);
    const ${ints} high = convert_${ints}((product + (1 << 30)) >> 31);
    return (high >> right) - (((mask >> 1) - (high >> 31) - (high & mask)) >> 31);
}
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
<% kind = "long" if rescaling.rounding == "float64" else "int" %>\
<% cast = lambda ctype, number: f"({ctype}{width})({number})" if width > 1 else number %>\
rescale(${value}, ${cast(kind, rescaling.multipliers[0])}, ${cast("int", rescaling.shifts[0])})\
</%def>

## Bounds are spelled as vectors throughout, because Oclgrind gets the forms with scalar bounds wrong.
<%def name="stored(requant, steps, width)">\
<% ints = vector("int", width) %>\
clamp(${steps}, (${ints})(${requant.low - requant.zero}), (${ints})(${requant.high - requant.zero})) + ${requant.zero}\
</%def>

## requantize(sum, channel) gives the stored values of `width` channels; its tables are padded to `channels`.
<%def name="requantize(requant, width=1, channels=0)">
<%
rescaling, ints = requant.rescaling, vector("int", width)
load = lambda name: f"vload{width}(0, {name} + channel)" if width > 1 else f"{name}[channel]"
%>\
${rescale(rescaling.rounding, width)}
% if len(rescaling.multipliers) > 1:
${table("long" if rescaling.rounding == "float64" else "int", "multipliers", rescaling.multipliers, channels)}
${table("char", "shifts", [max(shift, -128) for shift in rescaling.shifts], channels)}
% endif
static inline ${ints} requantize(${ints} sum, int channel) {
% if len(rescaling.multipliers) > 1:
    const ${ints} steps = rescale(sum, ${load("multipliers")}, convert_${ints}(${load("shifts")}));
% else:
    const ${ints} steps = ${call(rescaling, "sum", width)};
% endif
    return ${stored(requant, "steps", width)};
}
</%def>
