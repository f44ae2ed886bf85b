// Reverses each block of 64 values.
__kernel __attribute__((reqd_work_group_size(64, 1, 1)))
void reverse(__global float *data)
{
    __local float block[64];
    const int t = get_local_id(0);
    block[t] = data[get_global_id(0)];
#ifdef BUG
    barrier(CLK_GLOBAL_MEM_FENCE);
#else
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
    data[get_global_id(0)] = block[63 - t];
}
