## Hopper's barriers in shared memory, here called signals, and the copies that report to them.
##
## A signal counts arrivals and bytes. When all have come it ends a phase, and starts to count again. Phases are
## told apart only by their parity, so nobody may wait for one that is more than one ahead.

<%def name="define()">
static inline void make_signal(uint signal, uint arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" :: "r"(signal), "r"(arrivals) : "memory");
}

// Comes between making signals and a barrier, so that the copy engine sees them too.
static inline void publish_signals(void) {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

static inline void arrive(uint signal) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" :: "r"(signal) : "memory");
}

// The phase then lasts until `bytes` more have been copied.
static inline void arrive_expecting(uint signal, uint bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" :: "r"(signal), "r"(bytes) : "memory");
}

// Arrives once this thread's cp.async copies so far have ended.
static inline void arrive_after_copies(uint signal) {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" :: "r"(signal) : "memory");
}

// Waits for the end of a phase. On a new signal, parity 1 has ended already.
static inline void await_signal(uint signal, uint parity) {
    asm volatile("{ .reg .pred ended; again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1; @!ended bra again; }"
        :: "r"(signal), "r"(parity) : "memory");
}

static inline void copy_in_bulk(uint to, __global const void *from, uint bytes, uint signal) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
        :: "r"(to), "l"(from), "r"(bytes), "r"(signal) : "memory");
}
</%def>
