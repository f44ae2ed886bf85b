// Counts the low nibbles of some keys.
__global__ void __launch_bounds__(256) nibbles(const unsigned *keys, unsigned *counts, int n)
{
    __shared__ unsigned bins[16];
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (threadIdx.x < 16)
        bins[threadIdx.x] = 0;
    __syncthreads();
    if (i < n)
#ifdef BUG
        bins[keys[i] & 15]++;
#else
        atomicAdd(&bins[keys[i] & 15], 1);
#endif
    __syncthreads();
    if (threadIdx.x < 16)
        atomicAdd(&counts[threadIdx.x], bins[threadIdx.x]);
}
