## Defines add_dot(sum, a, b) for CPUs: each of VEC lanes gains the products of the word `a` with its word of `b`.
## A word holds DOT terms: two 16-bit ones, or four bytes that are unsigned in `a` and signed in `b`.
<%def name="define(VEC, DOT)">\
<% ints = f"int{VEC}" %>\
% if DOT == 4:
// Intel's compiler takes the instruction by its LLVM name. The other branch is for an export that runs elsewhere.
#if defined(__SPIR__) && __clang_major__ >= 23
typedef char bytes64 __attribute__((ext_vector_type(64)));
int16 vpdpbusd(int16, bytes64, bytes64) __asm("llvm.x86.avx512.vpdpbusd.512");

static inline int16 add_dot(int16 sum, int a, int16 b) {
    return vpdpbusd(sum, __builtin_astype((int16)(a), bytes64), __builtin_astype(b, bytes64));
}
#else
${_byte_by_byte(ints)}
#endif
% else:
<%
lanes = min(VEC, 8)
# Oclgrind reports .even, .lo and the like as uninitialised; shuffle() compiles to the same code.
def indices(start, count, step=1):
    return f"(uint{count})({', '.join(map(str, range(start, start + count * step, step)))})"
%>
// Written so that compilers recognise a multiply-and-add of pairs.
static inline int${lanes} dot_pairs(int a, int${lanes} b) {
    const int${2 * lanes} products = convert_int${2 * lanes}(as_short${2 * lanes}((int${lanes})(a))) * convert_int${2 * lanes}(as_short${2 * lanes}(b));
    return shuffle(products, ${indices(0, lanes, 2)}) + shuffle(products, ${indices(1, lanes, 2)});
}

static inline ${ints} add_dot(${ints} sum, int a, ${ints} b) {
% if VEC > 4:
#ifdef ${"__AVX512BW__" if VEC == 16 else "__AVX2__"}  // PoCL, which misses the form above
    typedef short pairs __attribute__((vector_size(${4 * VEC})));
    const pairs left = __builtin_astype((${ints})(a), pairs), right = __builtin_astype(b, pairs);
    return sum + __builtin_astype(__builtin_ia32_pmaddwd${32 * VEC}(left, right), ${ints});
#endif
% endif
% if VEC == 16:
    const int8 low = dot_pairs(a, shuffle(b, ${indices(0, 8)})), high = dot_pairs(a, shuffle(b, ${indices(8, 8)}));
    return sum + shuffle2(low, high, ${indices(0, 16)});
% else:
    return sum + dot_pairs(a, b);
% endif
}
% endif
</%def>

## The same for four bytes without VNNI, where those of `b` are in [-64, 64]: pmaddubsw's 16-bit sums cannot saturate.
<%def name="define_reduced(VEC)">\
<%
ints = f"int{VEC}"
of_bytes, of_pairs = ("avx512.pmaddubs.w.512", "avx512.pmaddw.d.512") if VEC == 16 else ("avx2.pmadd.ub.sw", "avx2.pmadd.wd")
%>\
#if defined(__SPIR__) && __clang_major__ >= 23
typedef char bytes __attribute__((ext_vector_type(${4 * VEC})));
typedef short pairs __attribute__((ext_vector_type(${2 * VEC})));
pairs pmaddubsw(bytes, bytes) __asm("llvm.x86.${of_bytes}");
${ints} pmaddwd(pairs, pairs) __asm("llvm.x86.${of_pairs}");

static inline ${ints} add_dot(${ints} sum, int a, ${ints} b) {
    return sum + pmaddwd(pmaddubsw(__builtin_astype((${ints})(a), bytes), __builtin_astype(b, bytes)), (pairs)(1));
}
#else
${_byte_by_byte(ints)}
#endif
</%def>

<%def name="_byte_by_byte(ints)">\
static inline ${ints} add_dot(${ints} sum, int a, ${ints} b) {
    const uchar4 x = as_uchar4(a);
    return sum + (int)x.s0 * (b << 24 >> 24) + (int)x.s1 * (b << 16 >> 24) + (int)x.s2 * (b << 8 >> 24) + (int)x.s3 * (b >> 24);
}\
</%def>
