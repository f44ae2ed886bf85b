#version 450
// A 3x3 box filter through a shared tile.
layout(local_size_x = 8, local_size_y = 8) in;
layout(set = 0, binding = 0) readonly buffer In { float src[]; };
layout(set = 0, binding = 1) writeonly buffer Out { float dst[]; };
layout(push_constant) uniform Params { int width; int height; } p;

#ifdef BUG
shared float tile[10][9];
#else
shared float tile[10][10];
#endif

void main() {
    ivec2 origin = ivec2(gl_WorkGroupID.xy) * 8 - 1;
    for (uint k = gl_LocalInvocationIndex; k < 100; k += 64) {
        ivec2 at = clamp(origin + ivec2(k % 10, k / 10), ivec2(0), ivec2(p.width, p.height) - 1);
        tile[k / 10][k % 10] = src[at.y * p.width + at.x];
    }
    barrier();
    float sum = 0.0;
    for (uint dy = 0; dy < 3; dy++)
        for (uint dx = 0; dx < 3; dx++)
            sum += tile[gl_LocalInvocationID.y + dy][gl_LocalInvocationID.x + dx];
    ivec2 here = ivec2(gl_GlobalInvocationID.xy);
    if (all(lessThan(here, ivec2(p.width, p.height))))
        dst[here.y * p.width + here.x] = sum / 9.0;
}
