// Several launches as the steps of one, on a CPU. cpu.py fills in the names that begin with a dollar sign.
//
// A step's work-groups are dealt out in one share for each core. A core runs chunks of its own share, whose inputs are
// likely to be in its cache, and then of the others'. It only ever waits for chunks that a running core has taken, so
// it does not matter how many of the cores run at once.

$PROGRAMS

// Leaves the core to the other thread on it. Intel's compiler takes the instruction by its LLVM name.
#if defined(__SPIR__) || defined(__x86_64__)
void pause_core(void) __asm("llvm.x86.sse2.pause");
#else
static inline void pause_core(void) {}
#endif

// For each step, `counters` has the groups taken from each share and the groups done. Last come the cores that have left.
__attribute__((reqd_work_group_size(1, 1, 1))) __attribute__((vec_type_hint(float4)))
__kernel void joined(__global uint *counters, $PARAMETERS) {
    const uint core = own_core(), step_groups[] = {$GROUPS};
    for (uint step = 0; step < $STEPS; step++) {
        __global uint *const taken = counters + step * ($CORES + 1) * $LINE, *const done = taken + $CORES * $LINE;
        const uint groups = step_groups[step], share = (groups + $CORES - 1) / $CORES, chunk = (share + $CHUNKS - 1) / $CHUNKS;
        uint finished = 0;
        for (uint turn = 0; turn < $CORES;) {
            const uint owner = (core + turn) % $CORES, start = owner * share, stop = min(start + share, groups);
            uint first = start + __atomic_load_n(taken + owner * $LINE, __ATOMIC_RELAXED);
            if (first < stop) first = start + __atomic_fetch_add(taken + owner * $LINE, chunk, __ATOMIC_RELAXED);
            if (first >= stop) {
                turn++;
                continue;
            }
            const uint end = min(first + chunk, stop);
            switch (step) {
$CASES
            }
            finished += end - first;
        }
        if (finished) __atomic_fetch_add(done, finished, __ATOMIC_RELEASE);
        while (__atomic_load_n(done, __ATOMIC_ACQUIRE) < groups) pause_core();
    }
    if (__atomic_fetch_add(counters + $STEPS * ($CORES + 1) * $LINE, 1, __ATOMIC_ACQ_REL) == $CORES - 1) {
        for (uint i = 0; i <= $STEPS * ($CORES + 1); i++) counters[i * $LINE] = 0;
    }
}
