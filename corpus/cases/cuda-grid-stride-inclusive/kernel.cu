// Scales a vector in place, with any grid.
__global__ void scale(float *x, float factor, int n)
{
#ifdef BUG
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i <= n; i += gridDim.x * blockDim.x)
#else
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
#endif
        x[i] *= factor;
}
