// Reverses the first 64 values of each row that has so many.
__global__ void __launch_bounds__(64) reverse_rows(const int *starts, float *values)
{
    __shared__ float tile[64];
    int first = starts[blockIdx.x], t = threadIdx.x;
    if (starts[blockIdx.x + 1] - first < 64)
        return;
    tile[t] = values[first + t];
#ifndef BUG
    __syncthreads();
#endif
    float mirrored = tile[63 - t];
    __syncthreads();
    values[first + t] = mirrored;
}
