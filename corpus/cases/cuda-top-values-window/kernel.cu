// The six largest values of each row.
constexpr int KEPT = 6;

__global__ void largest(const float *in, float *out, int rows, int cols)
{
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows)
        return;
    float best[KEPT];
    for (int k = 0; k < KEPT; k++)
        best[k] = -1e30f;
    for (int c = 0; c < cols; c++) {
        float v = in[size_t(row) * cols + c];
#ifdef BUG
        int k = KEPT;
#else
        if (v <= best[KEPT - 1])
            continue;
        int k = KEPT - 1;
#endif
#pragma unroll 1
        for (; k > 0 && best[k - 1] < v; k--)
            best[k] = best[k - 1];
        best[k] = v;
    }
    for (int k = 0; k < KEPT; k++)
        out[row * KEPT + k] = best[k];
}
