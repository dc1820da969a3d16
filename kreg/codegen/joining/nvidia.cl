// Several launches as the steps of one, on NVIDIA. nvidia.py fills in the names that begin with a dollar sign.
//
// The steps' work-groups are numbered in order, a few to a ticket. Each work-group here draws a ticket, waits until
// all tickets of the earlier steps are done, runs its own, and draws again. It only ever waits for tickets that a
// running work-group holds, so it does not matter how many of them run at once.

static inline void meet(void) { barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE); }

// The compiler must not see that this is the same in every step, or it keeps all the steps' addresses in registers.
static inline uint own_thread(void) {
    uint thread;
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
    return thread;
}

// A ticket's work-groups lie side by side, and each has a barrier of its own.
#undef barrier
#define barrier(flags) asm volatile("barrier.sync %0, %1;" :: "r"(kreg_team + 1), "r"(kreg_position.items[0] * kreg_position.items[1] * kreg_position.items[2]) : "memory")

$PROGRAMS

// Both counters wrap to zero at the end, ready for the next call.
static inline uint draw(__global uint *drawn) {
    uint ticket;
    asm volatile("atom.relaxed.gpu.global.inc.u32 %0, [%1], $LAST_DRAW;" : "=r"(ticket) : "l"(drawn) : "memory");
    return ticket;
}

static inline void count_done(__global uint *done) {
    asm volatile("red.release.gpu.global.inc.u32 [%0], $LAST_TICKET;" :: "l"(done) : "memory");
}

// An acquiring load empties the cache that other work-groups are using, so there is only one, after the waiting.
static inline void await_done(__global uint *done, uint count) {
    uint seen;
    do asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(done) : "memory");
    while (seen < count);
    asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(done) : "memory");
}

// The next ticket is drawn early, so that it has arrived by the time that it is needed.
#define BEGIN_STEP(first_ticket) \
    const uint thread = own_thread(); \
    if (thread == 0) { \
        if (first_ticket > awaited) await_done(done, awaited = first_ticket); \
        next = draw(drawn); \
    } \
    meet()

__attribute__((reqd_work_group_size($THREADS, 1, 1)))
__kernel void joined(__global uint *counters, $PARAMETERS) {
    __local uchar shared[$LOCAL_BYTES] __attribute__((aligned(128)));
    __local uint passed_on;
    __global uint *const drawn = counters, *const done = counters + $LINE;
    uint awaited = 0, next = 0;
    if (own_thread() == 0) passed_on = draw(drawn);
    meet();
    for (uint ticket = passed_on; ticket <= $LAST_TICKET;) {
$CASES
        if (own_thread() == 0) passed_on = next;
        meet();
        ticket = passed_on;
        if (own_thread() == 0) count_done(done);
    }
}
