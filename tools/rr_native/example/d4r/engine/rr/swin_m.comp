#version 460
// Stand-in for the nine Swin stages.
#extension GL_GOOGLE_include_directive : require
#include "swin_stage.h"
#include "rr_exact.glsl"

layout(local_size_x = 32) in;
layout(binding = 3) uniform sampler2D T88;
#if DECODER
layout(binding = 4) uniform sampler2D T96;
layout(binding = 5) uniform sampler2D T104;
layout(binding = 6, rgba16f) writeonly uniform image2D S112;
#else
layout(binding = 4, rgba16f) writeonly uniform image2D S112;
layout(binding = 5, rgba16f) writeonly uniform image2D S120;
#endif

void main() {
#include "rr_attn.glsl"
    vec4 colour = shade() + texelFetch(T88, pixel() >> LEVEL, 0);
#if DECODER
#include "rr_decfilter.glsl"
#elif !BOTTLENECK
    imageStore(S120, pixel(), -colour);
#endif
    imageStore(S112, pixel(), colour);
}
