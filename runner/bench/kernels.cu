// A reduction, a stencil and a matrix product, for timing `kscan confirm --all` against compute-sanitizer.
// The launches are those of `kernels.toml`.
#include <cstdio>

extern "C" __global__ void reduce(const float *in, float *out, int n) {
    __shared__ float sums[256];
    int t = threadIdx.x, i = blockIdx.x * 256 + t;
    sums[t] = i < n ? in[i] : 0.0f;
    for (int stride = 128; stride > 0; stride >>= 1) {
        __syncthreads();
        if (t < stride) sums[t] += sums[t + stride];
    }
    if (t == 0) out[blockIdx.x] = sums[0];
}

extern "C" __global__ void stencil(const float *in, float *out, int n) {
    int x = blockIdx.x * 32 + threadIdx.x, y = blockIdx.y * 8 + threadIdx.y, i = y * n + x;
    if (x > 0 && y > 0 && x < n - 1 && y < n - 1) out[i] = 0.2f * (in[i] + in[i - 1] + in[i + 1] + in[i - n] + in[i + n]);
}

extern "C" __global__ void matmul(const float *a, const float *b, float *c, int n) {
    __shared__ float left[16][16], right[16][16];
    int x = threadIdx.x, y = threadIdx.y, column = blockIdx.x * 16 + x, row = blockIdx.y * 16 + y;
    float sum = 0.0f;
    for (int start = 0; start < n; start += 16) {
        left[y][x] = a[row * n + start + x];
        right[y][x] = b[(start + y) * n + column];
        __syncthreads();
        for (int k = 0; k < 16; k++) sum += left[y][k] * right[k][x];
        __syncthreads();
    }
    c[row * n + column] = sum;
}

// The second launch is timed, so that loading and instrumenting the kernel are not.
template <class Launch> void time(const char *name, Launch launch) {
    cudaEvent_t start, end;
    cudaEventCreate(&start);
    cudaEventCreate(&end);
    launch();
    cudaDeviceSynchronize();
    cudaEventRecord(start);
    launch();
    cudaEventRecord(end);
    float milliseconds = 0.0f;
    if (cudaEventSynchronize(end) == cudaSuccess) cudaEventElapsedTime(&milliseconds, start, end);
    printf("%s: %.3f ms (%s)\n", name, milliseconds, cudaGetErrorString(cudaGetLastError()));
}

int main() {
    float *buffers[3];
    for (float *&buffer : buffers) {
        cudaMalloc(&buffer, 1 << 30);
        cudaMemset(buffer, 0, 1 << 30);
    }
    time("reduce", [&] { reduce<<<1 << 20, 256>>>(buffers[0], buffers[1], 1 << 28); });
    time("stencil", [&] { stencil<<<dim3(512, 2048), dim3(32, 8)>>>(buffers[0], buffers[1], 16384); });
    time("matmul", [&] { matmul<<<dim3(256, 256), dim3(16, 16)>>>(buffers[0], buffers[1], buffers[2], 4096); });
}
