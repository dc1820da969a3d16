// A few µs – no more.
__kernel void relu(__global const float *x, __global float *y, int n) {
    const int i = get_global_id(0);
    if (i < n) y[i] = WRONG ? x[i] : fmax(x[i], FLOOR);
}
