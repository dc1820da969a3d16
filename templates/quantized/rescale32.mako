## fixedpoint.cl.mako's rescale() for a device without 64-bit integers. A product is a `high` and a `low` word.

<%def name="high_product(width=1)">
<% ints, uints = vector("int", width), vector("uint", width) %>\
// a * b / 2^31, with halves rounded up.
static inline ${ints} high_product(${ints} a, ${ints} b) {
    const ${uints} low = as_${uints}(a) * as_${uints}(b);
    return as_${ints}((as_${uints}(mul_hi(a, b)) << 1) + (((low >> 30) + 1) >> 1));
}
</%def>

<%def name="once(width)">
<% ints, uints = vector("int", width), vector("uint", width) %>\
// x * multiplier / 2^(31 - shift), with halves rounded up. It saturates at about 2^30.
static inline ${ints} rescale(${ints} x, ${ints} multiplier, ${ints} shift) {
    const ${ints} high = mul_hi(x, multiplier), right = 30 - shift;
    const ${uints} low = as_${uints}(x) * as_${uints}(multiplier), by = as_${uints}(right);
    const ${ints} joined = as_${ints}(as_${uints}(high) << 1 << (31 - by) | low >> by);
    const ${ints} within_low = high >> right == joined >> 31 ? joined : (high >> 31) ^ INT_MAX;
    const ${ints} halves = right < 32 ? within_low : high >> (right - 32);
    return (halves >> 1) + (halves & 1);
}
</%def>

<%def name="as_float64(width)">
<% ints, uints = vector("int", width), vector("uint", width) %>\
// round((double)x * factor), where factor = (upper + lower / 2^32) / 2^(32 - shift). It saturates at 2^30 or more.
static inline ${ints} rescale(${ints} x, ${uints} upper, ${uints} lower, ${ints} shift) {
    const ${uints} lead = clz(abs(x)), size = abs(x) << lead, first = mul_hi(size, lower), middle = first + size * upper;
    ${uints} top = mul_hi(size, upper) + (middle < first ? (${uints})(1) : (${uints})(0));
    const ${uints} last_place = (${uints})(512) << (top >> 31);  // half of a double's
    top += middle + last_place < middle ? (${uints})(1) : (${uints})(0);
    const ${ints} right = as_${ints}(lead) - shift - 1;
    const ${uints} halves = right > 31 ? (${uints})(0) : right < 0 ? (${uints})(INT_MAX) : top >> as_${uints}(right);
    const ${ints} rounded = convert_${ints}_sat((halves >> 1) + (halves & 1));
    return x < 0 ? -rounded : rounded;
}
</%def>
