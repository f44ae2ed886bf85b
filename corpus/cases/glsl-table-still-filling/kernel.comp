#version 450
// Decodes 6-bit codes through a table of squares.
layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer Codes { uint codes[]; };
layout(binding = 1) writeonly buffer Values { float values[]; };
layout(push_constant) uniform Push { float scale; };
shared float table[64];

void main()
{
    uint t = gl_LocalInvocationID.x;
    table[t] = scale * float(t * t);
#ifndef BUG
    barrier();
#endif
    values[gl_GlobalInvocationID.x] = table[codes[gl_GlobalInvocationID.x] & 63u];
}
