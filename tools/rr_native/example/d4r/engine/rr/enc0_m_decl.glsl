// Stand-in: what the first encoder adds to the translated declarations.
#include "enc0_m_w.h"
#include "rr_exact.glsl"
