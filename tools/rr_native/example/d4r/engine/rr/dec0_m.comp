#version 460
// Stand-in for the last decoder.
#extension GL_GOOGLE_include_directive : require
#include "dec0_m_w.h"
#include "rr_exact.glsl"

layout(local_size_x = 32) in;
layout(binding = 3) uniform sampler2D T88;
layout(binding = 7, rgba8_snorm) writeonly uniform image2D S144;

void main() {
#include "rr_attn.glsl"
    imageStore(S144, pixel(), shade() * texelFetch(T88, pixel(), 0));
}
