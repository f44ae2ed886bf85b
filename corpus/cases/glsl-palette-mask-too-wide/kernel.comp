#version 450
// Looks each code up in a small palette.
layout(local_size_x = 64) in;
layout(set = 0, binding = 0) readonly buffer Palette { vec4 colours[16]; };
layout(set = 0, binding = 1) readonly buffer Codes { uint codes[]; };
layout(set = 0, binding = 2) writeonly buffer Out { vec4 pixels[]; };
layout(push_constant) uniform Params { uint count; } p;

shared vec4 palette[16];

void main() {
    uint i = gl_GlobalInvocationID.x;
    if (gl_LocalInvocationID.x < 16) palette[gl_LocalInvocationID.x] = colours[gl_LocalInvocationID.x];
    barrier();
    if (i >= p.count) return;
#ifdef BUG
    pixels[i] = palette[(codes[i] >> 3) & 31];
#else
    pixels[i] = palette[(codes[i] >> 3) & 15];
#endif
}
