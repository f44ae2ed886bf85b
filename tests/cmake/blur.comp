#version 450
layout(local_size_x = 64) in;
layout(binding = 0) buffer Samples { float samples[]; };

shared float tile[64 + HALO];

void main() {
    uint lid = gl_LocalInvocationID.x;
    if (lid == 0) tile[0] = 0.0;
    tile[lid + 1] = samples[gl_GlobalInvocationID.x];
    barrier();
    samples[gl_GlobalInvocationID.x] = 0.5 * (tile[lid] + tile[lid + 1]);
}
