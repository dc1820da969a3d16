// ${problem.op}, one work-item an element. WG is the work-group size.
<%namespace name="fixed" file="fixedpoint.cl.mako"/>
<%! import numpy as np %>
<% tables = plan.module("quantized/tables.py").Tables(plan, device) %>\
${fixed.table("float", "scales", scales, tables=tables)}
${fixed.table("short", "zeros", zeros, tables=tables)}
% if y.quant:
${fixed.table("float", "inverses", (1 / np.array(scales, np.float32)).tolist(), tables=tables)}
% endif
${kernel("convert", x, *tables.buffers, y, items=[y.size], local=[WG])} {
    const int i = get_global_id(0);
    if (i >= ${y.size}) return;
    const int channel = ${f"i / {inner} % {len(scales)}" if len(scales) > 1 else 0};
    const float scale = scales[channel];
% if y.quant:
    // OpenCL's division may be 2.5 ulp out. Two corrections make this one exact, so that halves round as LiteRT's do.
    const float value = fmin(fmax(${x.load("i")}, -256 * scale), 256 * scale), inverse = inverses[channel];
    float steps = value * inverse;
    steps = fma(fma(-steps, scale, value), inverse, steps);
    steps = fma(fma(-steps, scale, value), inverse, steps);
    ${y.ptr}[i] = convert_${y.storage}_sat((int)round(steps) + zeros[channel]);
% else:
    ${y.store("i", f"scale * ({x.load('i')} - zeros[channel])")};
% endif
}
