// Stand-in: what the first encoder adds to the translated main().
#include "rr_attn.glsl"
imageStore(S112, pixel(), shade());
