## A CPU's vector dot products. Each 32-bit lane holds DOT terms, which one instruction multiplies and sums.

## Defines intVEC add_dot(intVEC sum, int a, intVEC b): each lane of `sum` plus the product of `a` with that lane of `b`.
<%def name="add_dot(DOT, VEC)">\
${_of_bytes() if DOT == 4 else _of_pairs(VEC)}\
</%def>

## Four unsigned bytes times four signed ones, by AVX-512 VNNI. VEC is 16.
<%def name="_of_bytes()">\
// Intel's compiler takes the instruction by its LLVM name. The other branch is for an export that runs elsewhere.
#if defined(__SPIR__) && __clang_major__ >= 23
typedef char bytes64 __attribute__((ext_vector_type(64)));
int16 vpdpbusd(int16, bytes64, bytes64) __asm("llvm.x86.avx512.vpdpbusd.512");

static inline int16 add_dot(int16 sum, int a, int16 b) {
    return vpdpbusd(sum, __builtin_astype((int16)(a), bytes64), __builtin_astype(b, bytes64));
}
#else
static inline int16 add_dot(int16 sum, int a, int16 b) {
    const uchar4 x = as_uchar4(a);
    return sum + (int)x.s0 * (b << 24 >> 24) + (int)x.s1 * (b << 16 >> 24) + (int)x.s2 * (b << 8 >> 24) + (int)x.s3 * (b >> 24);
}
#endif
</%def>

## Two shorts times two shorts, by pmaddwd.
<%def name="_of_pairs(VEC)">\
<%
ints, lanes = f"int{VEC}", min(VEC, 8)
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
</%def>
