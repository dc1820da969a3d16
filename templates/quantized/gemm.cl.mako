// Quantised ${problem.op} as a matrix product, for CPUs. A work-item gathers MR rows of the patch matrix into
// private memory, then multiplies them by up to PANELS panels of packed weights, each NV vectors of VEC channels wide.
// MR x NV accumulators must fit the registers. More PANELS gather less often; fewer keep the weights in cache.
// DOT terms share a 32-bit lane and are summed by one instruction: two 16-bit ones (pmaddwd), or four bytes (VNNI).
<%namespace name="fixed" file="fixedpoint.cl.mako"/>
<%
source, weights, *biases = [tensor for tensor in inputs if tensor is not None]
ints, NR, steps = f"int{VEC}", NV * VEC, cdiv(gemm.k, DOT)
panels, depth, taps = cdiv(gemm.n, NR), steps * DOT, gemm.cols.taps
# Pairs hold values less their zero points. Bytes hold unsigned inputs and signed weights, and what remains
# of the zero points is taken off the sums.
if DOT == 2:
    x_type, w_type, x_shift, w_shift = "short", "short", x_zero, w_zero
else:
    x_type, w_type = "uchar", "char"
    x_shift, w_shift = -128 * (source.dtype == "int8"), 128 * (weights.dtype == "uint8")
x_rest, w_rest = x_zero - x_shift, w_zero - w_shift
packed, offsets = plan.packed("packed", panels * steps * NR, "int32"), plan.packed("offsets", panels * NR, "int32")
%>
<%def name="gather(count, to, origin=None)">
<% done = 0 %>\
% for width in (16, 8, 4, 2, 1):
<%
runs, ctype = (count - done) // width, vector(x_type, width)
value = f"convert_{ctype}({source.load(f'{origin} + c', width)} - ({x_shift}))" if origin else f"({ctype})({x_rest})"
store = f"vstore{width}({value}, 0, {to} + c)" if width > 1 else f"({to})[c] = {value}"
%>\
% if runs:
for (int c = ${done}; c < ${done + runs * width}; c += ${width}) ${store};
% endif
<% done += runs * width %>\
% endfor
</%def>
${fixed.requantize(requant, VEC, panels * NR)}
% if DOT == 4:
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

// packed[panel][step][channel] holds DOT weights; offsets[channel] is where its sum starts.
${kernel("pack", weights, *biases, packed, offsets, items=[panels * NR], local=[1], once=True)} {
    const int n = get_global_id(0);
    int total = 0;
    for (int step = 0; step < ${steps}; step++) {
        ${w_type} terms[${DOT}];
        for (int i = 0; i < ${DOT}; i++) {
            const int k = step * ${DOT} + i;
            terms[i] = 0;
            if (n < ${gemm.n} && k < ${gemm.k}) terms[i] = ${weights.load(gemm.b_index("k", "n"))} - (${w_shift});
            total += terms[i];
        }
        packed[(n / ${NR} * ${steps} + step) * ${NR} + n % ${NR}] = as_int(vload${DOT}(0, terms));
    }
    offsets[n] = ${f"(n < {gemm.n} ? {biases[0].load('n')} : 0)" if biases else 0} - ${x_rest} * (total - (${gemm.k * w_rest}));
}

${kernel("gemm", source, packed, offsets, y, items=[cdiv(gemm.m, MR), cdiv(panels, PANELS)], local=[1, 1])} {
    const int first = get_global_id(0) * ${MR};
    ${x_type} patches[${MR}][${depth}] __attribute__((aligned(64)));
% if w_rest:
    int corrections[${MR}];
% endif
    for (int i = 0; i < ${MR}; i++) {
        const int m = min(first + i, ${gemm.m - 1}), origin = ${gemm.origin("m")};
% if gemm.padded:
        const int top = ${gemm.top("m")}, left = ${gemm.left("m")};
% endif
        for (int r = 0; r < ${gemm.rows.taps}; r++) {
            ${x_type} *row = patches[i] + r * ${taps * gemm.channels};
% if taps > 1 and gemm.cols.dilation == 1:
            if (${gemm.inside("top", "left", "r", "0")} && ${gemm.inside("top", "left", "r", taps - 1)}) {
                const int from = origin + ${gemm.tap_offset("r", "0")};
                ${gather(taps * gemm.channels, "row", "from")}
                continue;
            }
% endif
            for (int s = 0; s < ${taps}; s++, row += ${gemm.channels}) {
                if (${gemm.inside("top", "left", "r", "s")}) {
                    const int from = origin + ${gemm.tap_offset("r", "s")};
                    ${gather(gemm.channels, "row", "from")}
                } else {
                    ${gather(gemm.channels, "row")}
                }
            }
        }
        for (int k = ${gemm.k}; k < ${depth}; k++) patches[i][k] = 0;
% if w_rest:
        int16 sums = 0;
        for (int k = 0; k < ${gemm.k // 16}; k++) sums += convert_int16(vload16(k, patches[i]));
        int total = ${" + ".join(lane("sums", index, 16) for index in range(16))};
        for (int k = ${gemm.k // 16 * 16}; k < ${gemm.k}; k++) total += patches[i][k];
        corrections[i] = total * ${w_rest};
% endif
    }
    const int first_panel = get_global_id(1) * ${PANELS};
    for (int panel = first_panel; panel < min(first_panel + ${PANELS}, ${panels}); panel++) {
% for j in range(NV):
        const ${ints} offset${j} = ${offsets.load(f"panel * {NR} + {j * VEC}", VEC, aligned=True)};
        ${ints} ${", ".join(f"sum{i}_{j} = offset{j}" + (f" - corrections[{i}]" if w_rest else "") for i in range(MR))};
% endfor
        for (int step = 0; step < ${steps}; step++) {
% for j in range(NV):
            const ${ints} b${j} = ${packed.load(f"(panel * {steps} + step) * {NR} + {j * VEC}", VEC, aligned=True)};
% endfor
% for i in range(MR):
            const int a${i} = as_int(vload${DOT}(step, patches[${i}]));
% for j in range(NV):
            sum${i}_${j} = add_dot(sum${i}_${j}, a${i}, b${j});
% endfor
% endfor
        }
        const ${ints} tile[${NV * MR}] = {
% for j in range(NV):
            ${", ".join(f"sum{i}_{j}" for i in range(MR))},
% endfor
        };
        for (int j = 0, n = panel * ${NR}; j < ${NV} && n < ${gemm.n}; j++, n += ${VEC}) {
            for (int i = 0; i < min(${MR}, ${gemm.m} - first); i++) {
                const ${ints} result = requantize(tile[j * ${MR} + i], n);
                const int at = (first + i) * ${gemm.n} + n;
% if gemm.n % VEC:
                if (n + ${VEC} > ${gemm.n}) {
% for index in range(gemm.n % VEC):
                    ${y.store(f"at + {index}", lane("result", index, VEC))};
% endfor
                    continue;
                }
% endif
                ${y.store("at", "result", VEC)};
            }
        }
    }
}
