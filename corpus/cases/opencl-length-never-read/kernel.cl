// y = a * x + y.
__kernel void axpy(float a, __global const float *x, __global float *y, const unsigned n)
{
    const int i = get_global_id(0);
#ifndef BUG
    if (i < n)
#endif
        y[i] += a * x[i];
}
