const unsigned blur_spv[] = {
#include "blur.inc"
};

int main(void) { return blur_spv[0] == 0; }
