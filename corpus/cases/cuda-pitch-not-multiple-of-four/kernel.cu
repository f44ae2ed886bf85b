// The sum of each row, four floats at a time. Only the launch differs between the two forms.
__global__ void row_sums(const float *matrix, float *sums, int rows, int quads, int pitch)
{
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows)
        return;
    const float4 *line = reinterpret_cast<const float4 *>(matrix + row * pitch);
    float sum = 0.f;
    for (int q = 0; q < quads; q++) {
        float4 v = line[q];
        sum += v.x + v.y + v.z + v.w;
    }
    sums[row] = sum;
}
