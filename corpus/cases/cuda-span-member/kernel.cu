// Starts every score from the root of a tree, through a span that checks its index.
#include <cassert>

template <class Body>
__global__ void for_each(int n, Body body)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n)
        body(i);
}

template <class T>
struct Span {
    size_t size;
    T *data;

    __device__ T &operator[](size_t i) const
    {
        assert(i < size);
        return data[i];
    }
};

struct Node {
    int depth;
    double weight;
};

struct Tree {
    Span<Node> nodes_;

    void start(double *scores, int n);
};

void Tree::start(double *scores, int n)
{
#ifdef BUG
    for_each<<<1, 64>>>(n, [=] __device__(int i) { scores[i] = nodes_[0].weight * nodes_[0].depth; });
#else
    Span<Node> nodes = nodes_;
    for_each<<<1, 64>>>(n, [=] __device__(int i) { scores[i] = nodes[0].weight * nodes[0].depth; });
#endif
}
