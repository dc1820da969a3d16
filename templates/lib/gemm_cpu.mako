## The register tile of the CPU matrix products.

<%def name="_add_terms(k, MR, NV, vec, a_stride, ragged)">\
{
    const ${vec} ${", ".join(f"b{j} = panel[({k}) * {NV} + {j}]" for j in range(NV))};
% for i in range(MR):
<% left = f"a{i}[{k}]" if ragged else f"a[{i * a_stride} + {k}]" %>\
    ${" ".join(f"s{i}_{j} += {left} * b{j};" for j in range(NV))}
% endfor
}\
</%def>

## Defines `name`, which adds MR rows of `a` (a_stride apart) times `count` rows of a packed panel to `sums`,
## or overwrites them if `fresh`. A panel's row is NV vectors. Meanwhile it fetches `streams` times 4 * count floats
## from `ahead` into cache. Memory is faster for several streams than for one, and a fetch at every k would slow the loop.
## If `ragged`, it also takes the `last` row that `a` has, and reads that one in place of those after it.
<%def name="tile_product(name, MR, NV, width, a_space, a_stride, streams, ragged=False)">
<% vec = vector("float", width) %>
static inline __attribute__((always_inline)) void ${name}(${vec} *sums, bool fresh, ${a_space} const float *a, __global const ${vec} *panel, int count, __global const float *ahead${", int last" * ragged}) {
% for i in range(MR):
% if ragged:
    ${a_space} const float *a${i} = a + min(${i}, last) * ${a_stride};
% endif
    ${vec} ${", ".join(f"s{i}_{j} = 0" for j in range(NV))};
% endfor
    size_t k = 0;
    #pragma unroll 1
    for (; k + 4 <= count; k += 4) {
% for stream in range(streams):
        FETCH(ahead + (${stream} * count + k) * 4);
% endfor
% for step in range(4):
        ${_add_terms(f"k + {step}", MR, NV, vec, a_stride, ragged)}
% endfor
    }
    #pragma unroll 1
    for (; k < count; k++) ${_add_terms("k", MR, NV, vec, a_stride, ragged)}
    if (!fresh) {
% for i in range(MR):
        ${" ".join(f"s{i}_{j} += sums[{i * NV + j}];" for j in range(NV))}
% endfor
    }
% for i in range(MR):
    ${" ".join(f"sums[{i * NV + j}] = s{i}_{j};" for j in range(NV))}
% endfor
}
</%def>

## OpenCL's own prefetch() does nothing on the CPU runtimes; clang's does. Mesa's compiler fails on that one.
<%def name="define_fetch()">
% if device.kind == "cpu" and device.platform != "rusticl":
#ifdef __clang__
#define FETCH(address) __builtin_prefetch((const void *)(size_t)(address), 0, 2)
#endif
% endif
#ifndef FETCH
#define FETCH(address)
#endif
</%def>
