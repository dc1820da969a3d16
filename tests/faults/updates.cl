// y holds x already. FAULT 1 also negates the element after the part, and 2 leaves the part's last one alone.
__kernel void put(__global const float *update, __global float *y, int start, int count, int size) {
    const int i = get_global_id(0);
    if (i < count - (FAULT == 2)) y[start + i] = update[i];
    if (FAULT == 1 && i == 0 && start + count < size) y[start + count] = -y[start + count];
}
