// The largest value of each row, in blockDim.x floats of dynamic shared memory.
__global__ void row_max(const float *in, float *out, int cols)
{
    extern __shared__ float peak[];
    float v = -1e30f;
    for (int c = threadIdx.x; c < cols; c += blockDim.x)
        v = fmaxf(v, in[blockIdx.x * cols + c]);
    peak[threadIdx.x] = v;
    __syncthreads();
    for (int step = blockDim.x / 2; step > 0; step /= 2) {
        if (threadIdx.x < step)
            peak[threadIdx.x] = fmaxf(peak[threadIdx.x], peak[threadIdx.x + step]);
#ifndef BUG
        __syncthreads();
#endif
    }
    if (threadIdx.x == 0)
        out[blockIdx.x] = peak[0];
}
