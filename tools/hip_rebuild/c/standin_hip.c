// A stand-in amdhip64.dll for the load test: one device, and one kernel, named "kernel".
#define __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>

#include "standin.h"

// The real runtime needs DLLs from its own folder. So does this one, to prove that the folder is searched.
__declspec(dllimport) int neighbourVersion(void);

static const char *errorString(hipError_t code) { return "stand-in error"; }

static hipError_t deviceProperties(hipDeviceProp_t *properties, int device) {
  *properties = (hipDeviceProp_t){.multiProcessorCount = PROCESSORS, .warpSize = WARP_SIZE, .gcnArchName = "gfx1100"};
  return hipSuccess;
}

static hipError_t loadModule(hipModule_t *module, const void *image, unsigned count, hipJitOption *options,
                             void **values) {
  *module = (hipModule_t)MODULE;
  return hipSuccess;
}

static hipError_t findFunction(hipFunction_t *function, hipModule_t module, const char *name) {
  *function = (hipFunction_t)FUNCTION;
  return strcmp(name, "kernel") ? hipErrorNotFound : hipSuccess;
}

static hipError_t functionAttribute(int *value, hipFunction_attribute attribute, hipFunction_t function) {
  *value = attribute == HIP_FUNC_ATTRIBUTE_NUM_REGS ? REGISTERS : 0;
  return hipSuccess;
}

static hipError_t launch(hipFunction_t function, unsigned x, unsigned y, unsigned z, unsigned threads, unsigned threadsY,
                         unsigned threadsZ, unsigned shared, hipStream_t stream, void **arguments, void **extra) {
  recordLaunch(function, x, y, z, threads, shared, arguments);
  return hipSuccess;
}

static hipError_t unsupported(void) { return hipErrorNotSupported; }

hipError_t hipDriverGetVersion(int *version) {
  *version = neighbourVersion();
  return hipSuccess;
}

hipError_t hipGetProcAddress(const char *name, void **address, int version, uint64_t flags,
                             hipDriverProcAddressQueryResult *status) {
  static const struct {
    const char *name;
    void *address;
  } known[] = {
      {"hipGetErrorString", errorString},         {"hipGetDeviceProperties", deviceProperties},
      {"hipModuleLoadDataEx", loadModule},        {"hipModuleGetFunction", findFunction},
      {"hipFuncGetAttribute", functionAttribute}, {"hipModuleLaunchKernel", launch},
  };
  *address = unsupported;
  // By prefix: the headers rename some functions with a revision, as in hipGetDevicePropertiesR0600.
  for (size_t i = 0; i < sizeof known / sizeof *known; i++)
    if (!strncmp(name, known[i].name, strlen(known[i].name)))
      *address = known[i].address;
  return hipSuccess;
}
