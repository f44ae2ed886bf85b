// Transposes a square matrix whose side is a multiple of 16.
__global__ void transpose(const float *in, float *out, int side)
{
    __shared__ float tile[16][17];
    int x = blockIdx.x * 16, y = blockIdx.y * 16;
    tile[threadIdx.y][threadIdx.x] = in[(y + threadIdx.y) * side + x + threadIdx.x];
#ifndef BUG
    __syncthreads();
#endif
    out[(x + threadIdx.y) * side + y + threadIdx.x] = tile[threadIdx.x][threadIdx.y];
}
