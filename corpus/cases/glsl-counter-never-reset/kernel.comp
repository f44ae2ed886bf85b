#version 450
// Keeps the positive values, in any order within a workgroup.
layout(local_size_x = 64) in;
layout(set = 0, binding = 0) readonly buffer In { float values[]; };
layout(set = 0, binding = 1) writeonly buffer Out { float kept[]; };
layout(push_constant) uniform Params { uint count; } p;

shared uint next;

void main() {
    uint i = gl_GlobalInvocationID.x;
#ifndef BUG
    if (gl_LocalInvocationID.x == 0) next = 0;
    barrier();
#endif
    if (i < p.count && values[i] > 0.0) {
        uint place = atomicAdd(next, 1);
        kept[gl_WorkGroupID.x * 64 + place] = values[i];
    }
}
