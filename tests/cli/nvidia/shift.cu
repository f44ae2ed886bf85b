// The last thread writes past `tile`.
extern "C" __global__ void __launch_bounds__(64) shift(float *data) {
    __shared__ float tile[64];
    tile[threadIdx.x + 1] = data[threadIdx.x];
    __syncthreads();
    data[threadIdx.x] = tile[1];
}
