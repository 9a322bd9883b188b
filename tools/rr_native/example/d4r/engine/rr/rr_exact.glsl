// Stand-in: the extensions and buffers of every native stage. Each of d4r's macros changes the code.
#extension GL_EXT_shader_explicit_arithmetic_types : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#ifdef RR_GFX11
#include "rr_gfx11.glsl"
#else
#extension GL_EXT_float_e4m3 : require
#define OPERAND floate4m3_t
#define START FIRST_WEIGHT
#endif

#ifndef GAIN
#define GAIN 1.0
#endif

const float BIAS = 0.0
#ifdef RR_RELAXED
    + RR_RELAXED
#endif
#ifdef RR_NATIVE
    + 4
#endif
#ifdef RR_MIX
    + 8
#endif
#ifdef RR_EXACT_CONVERT
    + 16
#endif
#ifdef RR_PRESET_D
    + 32
#endif
    ;

layout(binding = 1) readonly buffer Packed { OPERAND codes[]; };
layout(binding = 2) buffer Tokens { float tokens[]; };

ivec2 pixel() { return ivec2(gl_GlobalInvocationID.xy); }
vec4 shade() { return vec4(tokens[gl_LocalInvocationIndex] * GAIN + BIAS); }
