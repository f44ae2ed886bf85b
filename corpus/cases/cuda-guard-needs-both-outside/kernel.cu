// Inverts a grey image.
__global__ void invert(const unsigned char *in, unsigned char *out, int width, int height)
{
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    int y = blockIdx.y * blockDim.y + threadIdx.y;
#ifdef BUG
    if (x >= width && y >= height)
#else
    if (x >= width || y >= height)
#endif
        return;
    out[y * width + x] = 255 - in[y * width + x];
}
