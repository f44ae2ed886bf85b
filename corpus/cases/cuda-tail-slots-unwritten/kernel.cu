// The sum of each block of 128 values.
__global__ void block_sums(const float *in, float *sums, int n)
{
    __shared__ float part[128];
    int t = threadIdx.x, i = blockIdx.x * 128 + t;
#ifdef BUG
    if (i < n)
        part[t] = in[i];
#else
    part[t] = i < n ? in[i] : 0.f;
#endif
    __syncthreads();
    for (int step = 64; step > 0; step >>= 1) {
        if (t < step)
            part[t] += part[t + step];
        __syncthreads();
    }
    if (t == 0)
        sums[blockIdx.x] = part[0];
}
