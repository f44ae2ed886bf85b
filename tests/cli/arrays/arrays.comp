#version 450
layout(local_size_x = 64) in;
layout(binding = 0) buffer Data { float data[]; };
shared float first[64];
shared float second[64];

void main() {
    uint t = gl_LocalInvocationID.x;
    first[t + FIRST] = data[t];
    second[t + SECOND] = data[t];
    barrier();
    data[t] = first[t / 2 + 1 + 32 * READ] + second[1];
    barrier();
    first[t + TWICE] = data[t];
    barrier();
    data[t] += first[1];
}
