// An inclusive scan of each work-group, between two halves of local memory. Only the launch differs.
__kernel void scan(__global const int *in, __global int *out, __local int *temp, int n)
{
    const int t = get_local_id(0), size = get_local_size(0), i = get_global_id(0);
    int from = 0;
    temp[t] = i < n ? in[i] : 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int step = 1; step < size; step *= 2) {
        const int sum = temp[from * size + t] + (t >= step ? temp[from * size + t - step] : 0);
        from = 1 - from;
        temp[from * size + t] = sum;
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (i < n)
        out[i] = temp[from * size + t];
}
