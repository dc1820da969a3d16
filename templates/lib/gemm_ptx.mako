## NVIDIA's copy and tensor-core instructions, as C functions. Addresses in shared memory are `uint`s.

<%def name="define_copies(nbytes=16)">
static inline void copy_chunk(uint to, __global const void *from) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" :: "r"(to), "l"(from) : "memory");
}

// Writes ${nbytes} zeros, and reads nothing, unless `valid`.
static inline void copy_or_zero(uint to, __global const void *from, bool valid) {
    asm volatile("cp.async.${"cg" if nbytes == 16 else "ca"}.shared.global [%0], [%1], ${nbytes}, %2;"
        :: "r"(to), "l"(from), "r"(valid ? ${nbytes} : 0) : "memory");
}

// Makes one batch of the copies that were started since the last call, even if there are none.
static inline void commit_copies(void) {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

// Four 8x8 matrices of 16-bit elements. Each lane gives the address of one row.
static inline void load_matrices(uint *into, uint from) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
        : "=r"(into[0]), "=r"(into[1]), "=r"(into[2]), "=r"(into[3]) : "r"(from) : "memory");
}
</%def>

## Declares `shared`, the address of `size` bytes. Past OpenCL's limit, the size is put into the built PTX.
<%def name="declare_shared(size)">
<%
if size > device.local_memory:
    plan.rewrite("stages[1024]", f"stages[{size}]")
%>
uint shared;
asm volatile(".shared .align 1024 .b8 stages[${1024 if size > device.local_memory else size}]; mov.u32 %0, stages;" : "=r"(shared));
</%def>

## Waits until at most `pending` batches of every thread's copies are on their way.
<%def name="await_copies(pending, for_wgmma=False)">
asm volatile("cp.async.wait_group ${pending};" ::: "memory");
% if for_wgmma:
asm volatile("//sm_90a fence.proxy.async.shared::cta;\n" ::: "memory");
% endif
barrier(CLK_LOCAL_MEM_FENCE);
</%def>

<%def name="define_to_tf32()">
// To nearest. Tensor cores would drop the low 13 bits instead.
static inline uint to_tf32(float value) {
    const uint ten_bits_of_mantissa = 0xffffe000u;
    uint bits;
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
    return bits & ten_bits_of_mantissa;
}
</%def>

## A warp's product: d (16 x 8) += a (16 x 32 bytes) times b.
<%def name="define_mma(operand)">
static inline void multiply_add(float *d, const uint *a, const uint *b) {
    asm("mma.sync.aligned.m16n8k${8 if operand == "tf32" else 16}.row.col.f32.${operand}.${operand}.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}
</%def>

<%def name="define_hopper()">
<%
plan.rewrite(".target sm_90", ".target sm_90a")
plan.rewrite("//sm_90a ", "")
%>
// OpenCL cannot target sm_90a, so its instructions are comments here, which are switched on in the built PTX.

// Tells wgmma of a matrix in shared memory: panels of swizzled 128-byte rows. Lengths are in units of 16 bytes.
static inline ulong describe(uint address, uint panel_bytes) {
    const uint start = address >> 4, between_panels = panel_bytes >> 4 << 16;
    const uint between_eight_rows = 8 * 128 >> 4, swizzle_128_bytes = 1u << 30;
    return upsample(swizzle_128_bytes | between_eight_rows, between_panels | start);
}

// Comes between any use of the sums' registers and the next products.
static inline void begin_products(void) {
    asm volatile("//sm_90a wgmma.fence.sync.aligned;\n" ::: "memory");
}

// Makes one batch of the products that were started since the last call.
static inline void commit_products(void) {
    asm volatile("//sm_90a wgmma.commit_group.sync.aligned;\n" ::: "memory");
}
</%def>

## Waits until at most `pending` batches of this warpgroup's products are running.
<%def name="await_products(pending)">
asm volatile("//sm_90a wgmma.wait_group.sync.aligned ${pending};\n" ::: "memory");
</%def>

## Keeps the compiler from moving uses of an array's registers across a fence or a wait.
<%def name="pin(array, count, kind='f')">
#pragma unroll
for (int pinned = 0; pinned < ${count}; pinned++) asm volatile("" : "+${kind}"(${array}[pinned]));
</%def>

## Defines `name`, which starts a warpgroup's product: d (64 x columns) += a (64 x 32 bytes) times b, or = unless `adds`.
## A row of b in shared memory is one column's terms, or with `b_panel`, the bytes between panels, one term's columns.
<%def name="define_wgmma(name, operand, columns, adds=True, a_in_registers=False, b_panel=0)">
<%
count, taken = columns // 2, 4 if a_in_registers else 1
a_slots = ", ".join(f"%{count + i}" for i in range(taken))
transposes = "" if operand == "tf32" else ", 0" * (not a_in_registers) + f", {int(b_panel > 0)}"
%>
static inline __attribute__((always_inline)) void ${name}(float *d, ${"const uint *a" if a_in_registers else "uint a"}, uint b) {
    asm volatile("//sm_90a wgmma.mma_async.sync.aligned.m64n${columns}k${8 if operand == "tf32" else 16}.f32.${operand}.${operand} "
        "{${", ".join(f"%{i}" for i in range(count))}}, ${"{" + a_slots + "}" if a_in_registers else a_slots}, %${count + taken}, ${int(adds)}, 1, 1${transposes};\n"
        : ${", ".join(f'"+f"(d[{i}])' for i in range(count))}
        : ${", ".join(f'"r"(a[{i}])' for i in range(4)) if a_in_registers else '"l"(describe(a, 16))'}, "l"(describe(b, ${b_panel or 16})));
}
</%def>
