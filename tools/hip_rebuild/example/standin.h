// What the two stand-in drivers share. target/scripts/load_cases.py expects these figures.
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#else
#define EXPORT
#endif

enum { PROCESSORS = 42, WARP_SIZE = 32, REGISTERS = 24, MODULE = 0x1000, FUNCTION = 0x2000 };
enum { THREADS = 1024, SHARED_BYTES = 48 << 10 };

// The last launch as the driver saw it, for a kernel of (pointer, i32, i64, f32).
EXPORT char standin_launch[256];

static void recordLaunch(void *function, unsigned x, unsigned y, unsigned z, unsigned threads, unsigned shared,
                         void **arguments) {
  snprintf(standin_launch, sizeof standin_launch, "%#llx grid=%u,%u,%u threads=%u shared=%u (%#llx, %d, %lld, %.2f)",
           (unsigned long long)function, x, y, z, threads, shared, *(unsigned long long *)arguments[0],
           *(int32_t *)arguments[1], *(long long *)arguments[2], *(float *)arguments[3]);
}
