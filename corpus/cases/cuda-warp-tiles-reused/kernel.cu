// Sums pairs of neighbours, a tile for each warp.
__global__ void __launch_bounds__(128) pair_sums(const float *in, float *out, int n)
{
    __shared__ float tiles[128];
    int t = threadIdx.x;
    float sum = 0;
    for (int i = t; i < n; i += 128) {
        tiles[t] = in[i];
        __syncwarp();
        sum += tiles[t ^ 1];
        __syncwarp();
    }
#ifndef BUG
    __syncthreads();
#endif
    tiles[127 - t] = sum;
    __syncthreads();
    out[t] = tiles[t];
}
