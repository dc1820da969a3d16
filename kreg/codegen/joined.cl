// Several launches as the steps of one. joining.py fills in the names that begin with a dollar sign.
//
// A step's work-groups are dealt out in one share for each core. A core runs chunks of its own share, whose inputs are
// likely to be in its cache, and then of the others'. It only ever waits for chunks that a running core has taken, so
// it does not matter how many of the cores run at once.

typedef struct { uint group[3], item[3], groups[3], items[3]; } position_t;

static inline __attribute__((always_inline)) position_t position_of(uint group, uint item, uint g0, uint g1, uint g2, uint i0, uint i1, uint i2) {
    const position_t position = {
        {g1 * g2 > 1 ? group % g0 : group, group / g0 % g1, g2 > 1 ? group / (g0 * g1) : 0},
        {item % i0, item / i0 % i1, item / (i0 * i1)},
        {g0, g1, g2},
        {i0, i1, i2},
    };
    return position;
}

static inline uint own_core(void) { return get_global_id(0); }

#define get_group_id(axis) ((size_t)kreg_position.group[axis])
#define get_local_id(axis) ((size_t)kreg_position.item[axis])
#define get_num_groups(axis) ((size_t)kreg_position.groups[axis])
#define get_local_size(axis) ((size_t)kreg_position.items[axis])
#define get_global_id(axis) (get_group_id(axis) * get_local_size(axis) + get_local_id(axis))
#define get_global_size(axis) (get_num_groups(axis) * get_local_size(axis))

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
