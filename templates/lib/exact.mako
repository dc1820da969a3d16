## For kernels whose result jumps at a threshold. Their float arithmetic must round as the reference's does.

<%def name="preamble()">
#pragma OPENCL FP_CONTRACT OFF

// OpenCL's division may be 2.5 ulp off. The remainder corrects it.
static inline float divided(float a, float b) {
    const float quotient = a / b, correction = fma(-quotient, b, a) / b;
    return isfinite(correction) ? quotient + correction : quotient;
}
</%def>
