#version 450
// Doubles every value of a buffer.
layout(local_size_x = 64) in;
layout(set = 0, binding = 0) buffer Data { float data[]; };
layout(push_constant) uniform Params { float factor; } p;

void main() {
    uint i = gl_GlobalInvocationID.x;
#ifdef BUG
    if (i > uint(data.length())) return;
#else
    if (i >= uint(data.length())) return;
#endif
    data[i] *= p.factor;
}
