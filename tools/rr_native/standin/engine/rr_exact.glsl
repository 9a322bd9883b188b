// Stand-in: the extensions and buffers of every native stage.
#extension GL_EXT_float_e4m3 : require
#extension GL_EXT_shader_explicit_arithmetic_types : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require

#ifndef GAIN
#define GAIN 1.0
#endif

layout(binding = 1) readonly buffer Packed { floate4m3_t codes[]; };
layout(binding = 2) buffer Tokens { float tokens[]; };

ivec2 pixel() { return ivec2(gl_GlobalInvocationID.xy); }
vec4 shade() { return vec4(tokens[gl_LocalInvocationIndex] * GAIN); }
