## Sub-group operations behind one set of names, for float, int and uint. docs/arithmetic.md describes them.
## Each vendor's spelling stands behind its own #if, so that source made for one device builds on any other.
## Where a compiler has none, each work-item is a sub-group of its own; so code must work at any size.

<%!
_SHUFFLES = ("cl_khr_subgroup_shuffle", "cl_intel_subgroups", "cl_qcom_subgroup_shuffle")

def has_shuffles(device):
    """Whether a shuffle is one instruction. Elsewhere it takes a broadcast for each lane."""
    return bool(device.sm or device.sub_groups and any(name in device.extensions for name in _SHUFFLES))
%>

## Goes before the kernels, once. `group` is the number of work-items in their work-groups.
<%def name="preamble(group)">
% if device.sm and group % 32 == 0:
${_warps()}
% elif device.sub_groups and not device.sm:
${portable()}
% else:
${_alone()}
% endif
</%def>

<%def name="portable()">
<%
# The device must list an extension too, since some compilers define every macro that they know.
has = {name: f"defined({name})" if name in device.extensions else "0" for name in _SHUFFLES}
%>
% if device.opencl_c >= 200 and "cl_intel_subgroups" not in device.extensions:
${plan.option("-cl-std=CL3.0" if device.opencl_c >= 300 else "-cl-std=CL2.0")}
% endif
## Oclgrind's compiler declares sub-groups, and cannot run them.
#if !defined(KREG_SIMULATED) && (${has["cl_intel_subgroups"]} || __OPENCL_C_VERSION__ >= 200 && (defined(cl_khr_subgroups) || defined(__opencl_c_subgroups)))
#if defined(cl_khr_subgroups) && __OPENCL_C_VERSION__ >= 200
#pragma OPENCL EXTENSION cl_khr_subgroups : enable
#endif
#define subgroup_size get_sub_group_size
#define subgroup_max_size get_max_sub_group_size
#define subgroup_lane get_sub_group_local_id
#define subgroup_id get_sub_group_id
#define subgroup_count get_num_sub_groups
#define subgroup_add sub_group_reduce_add
#define subgroup_max sub_group_reduce_max
#define subgroup_min sub_group_reduce_min
#define subgroup_broadcast sub_group_broadcast
#if ${has["cl_intel_subgroups"]}
#define subgroup_shuffle intel_sub_group_shuffle
#define subgroup_shuffle_xor intel_sub_group_shuffle_xor
#elif ${has["cl_khr_subgroup_shuffle"]}
#define subgroup_shuffle sub_group_shuffle
#define subgroup_shuffle_xor sub_group_shuffle_xor
#else
% for ctype in ("float", "int", "uint"):
static inline __attribute__((overloadable)) ${ctype} subgroup_shuffle(${ctype} value, uint lane) {
    ${ctype} found = value;
    for (uint from = 0; from < subgroup_size(); from++) found = select(found, subgroup_broadcast(value, from), (int)(from == lane));
    return found;
}
% endfor
#if ${has["cl_qcom_subgroup_shuffle"]}
#pragma OPENCL EXTENSION cl_qcom_subgroup_shuffle : enable
#define subgroup_shuffle_xor(value, mask) qcom_sub_group_shuffle_xor(value, mask, CLK_SUB_GROUP_SHUFFLE_WIDTH_WAVE_SIZE_QCOM, value)
#else
#define subgroup_shuffle_xor(value, mask) subgroup_shuffle(value, subgroup_lane() ^ (mask))
#endif
#endif
#else
${_alone()}
#endif
</%def>

<%def name="warp_exchange()">\
// The value held by the work-item whose place in the warp differs in the bits of `mask`.
static inline int exchange(int value, int mask) {
    int other;
    asm volatile("shfl.sync.bfly.b32 %0, %1, %2, 0x1f, 0xffffffff;" : "=r"(other) : "r"(value), "r"(mask));
    return other;
}
</%def>

<%def name="_warps()">
${warp_exchange()}
${_place_in_group()}
#define subgroup_size() 32u
#define subgroup_max_size() 32u
#define subgroup_lane() (place_in_group() % 32)
#define subgroup_id() (place_in_group() / 32)
#define subgroup_count() (work_items_in_group() / 32)
#define subgroup_broadcast subgroup_shuffle
% for ctype in ("float", "int", "uint"):
static inline __attribute__((overloadable)) ${ctype} subgroup_shuffle(${ctype} value, uint lane) {
    int other;
    asm volatile("shfl.sync.idx.b32 %0, %1, %2, 0x1f, 0xffffffff;" : "=r"(other) : "r"(as_int(value)), "r"(lane));
    return as_${ctype}(other);
}
static inline __attribute__((overloadable)) ${ctype} subgroup_shuffle_xor(${ctype} value, uint mask) {
    return as_${ctype}(exchange(as_int(value), mask));
}
    % for name in ("add", "max", "min"):
static inline __attribute__((overloadable)) ${ctype} subgroup_${name}(${ctype} value) {
    #pragma unroll
    for (uint mask = 16; mask; mask /= 2) {
        const ${ctype} other = subgroup_shuffle_xor(value, mask);
        value = ${"value + other" if name == "add" else f"{'f' * (ctype == 'float')}{name}(value, other)"};
    }
    return value;
}
    % endfor
% endfor
</%def>

<%def name="_alone()">
${_place_in_group()}
#define subgroup_size() 1u
#define subgroup_max_size() 1u
#define subgroup_lane() 0u
#define subgroup_id place_in_group
#define subgroup_count work_items_in_group
% for name in ("add", "max", "min"):
#define subgroup_${name}(value) (value)
% endfor
% for name in ("broadcast", "shuffle", "shuffle_xor"):
#define subgroup_${name}(value, lane) (value)
% endfor
</%def>

<%def name="_place_in_group()">
#define place_in_group() ((uint)((get_local_id(2) * get_local_size(1) + get_local_id(1)) * get_local_size(0) + get_local_id(0)))
#define work_items_in_group() ((uint)(get_local_size(0) * get_local_size(1) * get_local_size(2)))
</%def>
