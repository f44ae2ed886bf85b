// Each of 64 cells on a ring takes the value of the one before it.
__global__ void rotate(float *cells)
{
    __shared__ float ring[64];
    int t = threadIdx.x;
    ring[t] = cells[t];
    __syncthreads();
#ifdef BUG
    cells[t] = ring[(t - 1) % 64];
#else
    cells[t] = ring[(t + 63) % 64];
#endif
}
