// Counts the positive values that each block holds.
__global__ void __launch_bounds__(256) count_positive(const float *values, unsigned *counts, int n)
{
    __shared__ unsigned count;
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (threadIdx.x == 0)
        count = 0;
#ifndef BUG
    __syncthreads();
#endif
    atomicAdd(&count, i < n && values[i] > 0);
    __syncthreads();
    if (threadIdx.x == 0)
        counts[blockIdx.x] = count;
}
