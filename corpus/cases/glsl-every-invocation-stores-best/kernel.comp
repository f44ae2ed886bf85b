#version 450
// Subtracts the first value of each workgroup from all of its values.
layout(local_size_x = 128) in;
layout(set = 0, binding = 0) buffer Data { float data[]; };
layout(push_constant) uniform Params { uint count; } p;

shared float first;

void main() {
    uint i = gl_GlobalInvocationID.x;
    float v = i < p.count ? data[i] : 0.0;
#ifdef BUG
    first = v;
#else
    if (gl_LocalInvocationID.x == 0) first = v;
#endif
    barrier();
    if (i < p.count) data[i] = v - first;
}
