## 8-bit dot products behind one name. docs/arithmetic.md describes them.
## Each vendor's spelling stands behind its own #if, so that source made for one device builds on any other.

<%!
def takes_unsigned(device, unsigned):
    """Whether to give dot8 unsigned first bytes, for data that are `unsigned`: Arm has no such form, Qualcomm no other."""
    return {"arm": False, "qcom": True}.get(device.dot_product, unsigned)
%>

## Defines int dot8(uint a, uint b, int sum): sum plus the products of a's four bytes with b's.
## The bytes of b are signed, and those of a too unless `unsigned`. The sum must stay within an int.
<%def name="preamble(unsigned=False)">
<% a_type, spelling = "uchar4" if unsigned else "char4", device.dot_product %>
% if spelling == "nvidia":
static inline int dot8(uint a, uint b, int sum) {
    asm("dp4a.${"u32" if unsigned else "s32"}.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
    return sum;
}
% else:
    % if spelling == "khr":
${plan.option("-cl-std=CL3.0") if device.opencl_c >= 300 else ""}
#if !defined(KREG_SIMULATED) && defined(cl_khr_integer_dot_product) && defined(__opencl_c_integer_dot_product_input_4x8bit_packed)
static inline int dot8(uint a, uint b, int sum) { return sum + dot_4x8packed_${"us" if unsigned else "ss"}_int(a, b); }
    % elif spelling == "arm":
#ifdef cl_arm_integer_dot_product_int8
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_int8 : enable
#ifdef cl_arm_integer_dot_product_accumulate_int8
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_accumulate_int8 : enable
#define SIGNED_DOT8(a, b, sum) arm_dot_acc(as_char4(a), as_char4(b), sum)
#else
#define SIGNED_DOT8(a, b, sum) (arm_dot(as_char4(a), as_char4(b)) + (sum))
#endif
static inline int dot8(uint a, uint b, int sum) {
        % if unsigned:
    return SIGNED_DOT8(a ^ 0x80808080u, b, sum) - SIGNED_DOT8(0x80808080u, b, 0);
        % else:
    return SIGNED_DOT8(a, b, sum);
        % endif
}
    % elif spelling == "qcom":
#ifdef cl_qcom_dot_product8
#pragma OPENCL EXTENSION cl_qcom_dot_product8 : enable
// Its first bytes are the signed ones.
static inline int dot8(uint a, uint b, int sum) {
        % if unsigned:
    return qcom_dot8_acc(b, a, sum);
        % else:
    return qcom_dot8_acc(b, a ^ 0x80808080u, sum) - qcom_dot8_acc(b, 0x80808080u, 0);
        % endif
}
    % endif
${"#else" if spelling else ""}
static inline int dot8(uint a, uint b, int sum) {
    const ${a_type} x = as_${a_type}(a);
    const char4 y = as_char4(b);
    return sum + x.s0 * y.s0 + x.s1 * y.s1 + x.s2 * y.s2 + x.s3 * y.s3;
}
${"#endif" if spelling else ""}
% endif
</%def>
