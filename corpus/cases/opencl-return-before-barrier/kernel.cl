// The difference between each value and the first of its work-group.
__kernel void from_first(__global const float *in, __global float *out, __local float *staged, uint n)
{
    const size_t i = get_global_id(0);
#ifdef BUG
    if (i >= n)
        return;
#endif
    staged[get_local_id(0)] = i < n ? in[i] : 0.0f;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (i < n)
        out[i] = in[i] - staged[0];
}
