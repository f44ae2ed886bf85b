// Smooths a row in pieces, and writes the last value of the last piece.
__global__ void __launch_bounds__(128) smooth(const float *in, float *out, float *last, int n)
{
    __shared__ float piece[128];
    int t = threadIdx.x;
    piece[t] = 0.f;
#ifdef BUG
    for (int i = t; i < n; i += 128) {
#else
    for (int i = t; i - t < n; i += 128) {
#endif
        if (i < n)
            piece[t] = in[i];
        __syncthreads();
        if (i < n)
            out[i] = 0.5f * (piece[t] + piece[t ^ 1]);
        __syncthreads();
    }
    __syncthreads();
    if (t == 0)
        *last = piece[127];
}
