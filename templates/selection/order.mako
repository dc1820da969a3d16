## `order_of(value)` is an integer that sorts as the value does. NaN is the largest, and -0 equals 0.
<%def name="define(ctype)">
% if ctype == "float":
static inline int order_of(float value) {
    const int size = as_int(value) & INT_MAX;
    return isnan(value) ? INT_MAX : as_int(value) < 0 ? -size : size;
}
% else:
static inline ${ctype} order_of(${ctype} value) { return value; }
% endif
</%def>
