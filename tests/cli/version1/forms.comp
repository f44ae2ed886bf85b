// glslc -O -DLAST=0 forms.comp -o forms.spv; glslc -O -DLAST=3 forms.comp -o large-push.spv
#version 450
layout(local_size_x = 32) in;
layout(push_constant) uniform Push { uint values[LAST + 1]; };
layout(set = 1, binding = 2) buffer Sums { uint sums[]; };

void main() {
    sums[gl_LocalInvocationIndex] = values[LAST];
}
