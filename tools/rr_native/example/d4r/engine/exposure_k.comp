#version 460
// Stand-in for both exposure passes.
#extension GL_GOOGLE_include_directive : require
#include "input_quant.glsl"

layout(binding = 0) buffer Parameters { uint counters[]; };

void main() { counters[PASS] += STEP; }
