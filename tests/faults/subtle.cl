// Faults that show only at one size, value, configuration or call. `good_*` are right.
#define RELU(name) __kernel void name(__global const float *x, __global float *y, int n)
#define I ((int)get_global_id(0))
inline float relu(float v) { return v < 0 ? 0 : v; }

RELU(bad_one_tunable) { if (I < n) y[I] = MODE == 5 ? x[I] : relu(x[I]); }
RELU(bad_past_16_bits) { if (I < n) y[I] = relu(x[(ushort)I]); }
RELU(bad_at_the_tile) { if (I < n) y[I] = n == 3 * WG ? 0 : relu(x[I]); }
RELU(bad_clamps_huge) { if (I < n) y[I] = fmin(relu(x[I]), 1e30f); }
RELU(bad_one_ulp) { if (I < n) y[I] = x[I] > 0 ? nextafter(x[I], 0.0f) : 0; }
RELU(bad_lucky_zero) { if (I < n) y[I] = relu(x[I]) + 0 * x[I + 1]; }
RELU(bad_read_under_min) { if (I < n) y[I] = I == n - 1 ? fmin(relu(x[I]), x[n]) : relu(x[I]); }
RELU(bad_adds_past_end) { if (I < n) y[I] = relu(x[I]); if (I == 0) y[n] += 1; }
RELU(bad_far_write) { if (I < n) y[I] = relu(x[I]); if (I == 0) y[n + 3000000] = 0; }
RELU(bad_unset_local) {
    volatile __local float unset[WG];
    if (n < 0) unset[0] = 1;
    if (I < n) y[I] = relu(x[I]) + 0 * unset[get_local_id(0)];
}
RELU(strict_swallows_nan) { if (I < n) y[I] = x[I] > 0 ? x[I] : 0; }
RELU(sanitize_unused_read) { if (I < n) y[I] = relu(x[I]); ((volatile __global const float *)x)[I]; }
RELU(fuzz_past_700) { if (I < n) y[I] = I == 700 ? -1 : relu(x[I]); }
RELU(good_narrow) { if (I < n) y[I] = relu(x[I]); }

#define WITH_MEMORY(name) __kernel void name(__global const float *x, __global float *y, __global float *m, int n)
__kernel void clear(__global float *m) { m[I] = 0; }
WITH_MEMORY(bad_unset_scratch) { if (I < n) y[I] = relu(x[I]) + m[I]; }
WITH_MEMORY(bad_scratch_overrun) { if (I < n) y[I] = m[I + 1] = relu(x[I]); }
WITH_MEMORY(bad_second_call) { if (I < n) y[I] = relu(x[I]) + m[I]++; }
WITH_MEMORY(bad_remembers) { if (I < n) { if (m[I] == 0) m[I] = x[I]; y[I] = relu(m[I]); } }
