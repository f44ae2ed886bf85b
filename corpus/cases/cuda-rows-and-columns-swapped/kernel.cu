// Adds a bias to each row of a matrix.
__global__ void add_bias(float *matrix, float bias, int rows, int cols)
{
    int col = blockIdx.x * 16 + threadIdx.x;
    int row = blockIdx.y * 16 + threadIdx.y;
#ifdef BUG
    if (row < cols && col < rows)
#else
    if (row < rows && col < cols)
#endif
        matrix[size_t(row) * cols + col] += bias;
}
