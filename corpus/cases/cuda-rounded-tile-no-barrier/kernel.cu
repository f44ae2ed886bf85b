// Reverses 128 vectors through a tile that is carved from bytes and aligned by hand.
__global__ void __launch_bounds__(128) reverse(float4 *vectors)
{
    extern __shared__ char bytes[];
    float4 *tile = (float4 *)(((unsigned long long)(bytes + 4) + 15) & ~15ull);
    tile[threadIdx.x] = vectors[threadIdx.x];
#ifndef BUG
    __syncthreads();
#endif
    vectors[threadIdx.x] = tile[127 - threadIdx.x];
}
