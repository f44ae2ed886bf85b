// One step of a decay, from one buffer into the other.
__global__ void decay(float *even, float *odd, int step, int n)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    const float *from = step % 2 == 0 ? even : odd;
    float *to = step % 2 == 0 ? odd : even;
    if (i < n)
        to[i] = 0.5f * from[i];
}
