// The host contract. It is not metered.
#include <stdint.h>

__device__ uint64_t gbl_SIGNATURE, gbl_FUELUSAGE, gbl_ERRORSTAT;

extern "C" __global__ void initialize_kernel(uint64_t seed) {
    gbl_FUELUSAGE = gbl_ERRORSTAT = 0;
    gbl_SIGNATURE = seed;
}

extern "C" __global__ void finalize_kernel(uint64_t *fuel, uint64_t *signature, uint64_t *error) {
    *fuel = gbl_FUELUSAGE += *fuel;
    *signature = gbl_SIGNATURE ^= *signature;
    *error = gbl_ERRORSTAT;
}
