// Batch normalisation with given statistics. They fold into a gain and a shift, once if they are constant.
// VEC widens memory accesses; ROWS vectors share each gain and shift that is loaded; WG is the work-group size.
<%namespace name="batch" file="batch.mako"/>
<% gain, shift = plan.packed("gain", C), plan.packed("shift", C) %>
${kernel("fold", scale, offset, mean, variance, gain, shift, items=[C], local=[WG], once=True)} {
    const uint c = get_global_id(0);
    if (c >= ${C}) return;
    const float factor = ${scale.load("c")} * rsqrt(${variance.load("c")} + ${literal(float(epsilon))});
    ${gain.store("c", "factor")};
    ${shift.store("c", f"fma(-{mean.load('c')}, factor, {offset.load('c')})")};
}

${batch.normalise(gain, shift, VEC, ROWS, WG)}
