## Products of bytes on a CPU, in vectors of `width` 32-bit lanes.
##
##   partial_dot(codes, x)     each lane's four unsigned codes times the four signed bytes of the word x
##   whole_dot(partial, by)    each lane's sum as an int, times a small number
##
## On x86 a partial dot is two 16-bit sums of pairs, so the caller adds (with +) only as many as 16 bits hold.
<%def name="define(width)">\
<%
ints, bits = f"int{width}", 32 * width
has_pairs = device.arch in ("avx512", "avx2") and width == device.vector_width
%>\
% if has_pairs:
typedef char lane_bytes __attribute__((vector_size(${4 * width})));
typedef short lane_shorts __attribute__((vector_size(${4 * width})));
#if defined(__SPIR__) && __clang_major__ >= 23  // Intel's compiler takes an instruction by its LLVM name
lane_shorts multiply_bytes(lane_bytes, lane_bytes) __asm("llvm.x86.${"avx512.pmaddubs.w.512" if width == 16 else "avx2.pmadd.ub.sw"}");
${ints} multiply_shorts(lane_shorts, lane_shorts) __asm("llvm.x86.${"avx512.pmaddw.d.512" if width == 16 else "avx2.pmadd.wd"}");
#define HAS_PAIRS
#elif defined(${"__AVX512BW__" if width == 16 else "__AVX2__"})  // PoCL
#define multiply_bytes __builtin_ia32_pmaddubsw${bits}
#define multiply_shorts __builtin_ia32_pmaddwd${bits}
#define HAS_PAIRS
#endif
% endif

#ifdef HAS_PAIRS
typedef lane_shorts Partial;

static inline Partial partial_dot(u${ints} codes, int x) {
    return multiply_bytes(__builtin_astype(codes, lane_bytes), __builtin_astype((${ints})(x), lane_bytes));
}

static inline ${ints} whole_dot(Partial partial, int by) {
    return __builtin_astype(multiply_shorts(partial, __builtin_astype((${ints})(by << 16 | by), lane_shorts)), ${ints});
}
#else
typedef ${ints} Partial;

static inline Partial partial_dot(u${ints} codes, int x) {
    const char4 bytes = as_char4(x);
    return ${" + ".join(f"as_{ints}(codes >> {8 * b} & 255u) * (int)bytes.s{b}" for b in range(4))};
}

static inline ${ints} whole_dot(Partial partial, int by) { return partial * by; }
#endif
</%def>
