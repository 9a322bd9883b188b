// A stand-in amdhip64.dll or libamdhip64.so: one device, and one kernel, named "kernel".
#define __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>

#include <hip/hip_deprecated.h>

#include "standin.h"

// The real runtime needs DLLs from its own folder. So does this one, to prove that the folder is searched.
int neighbourVersion(void);

#define DEVICE                                                                                                         \
  {.multiProcessorCount = PROCESSORS, .warpSize = WARP_SIZE, .sharedMemPerBlock = SHARED_BYTES, .gcnArchName = "gfx1100"}

static const char *errorString(hipError_t code) { return "stand-in error"; }

static hipError_t deviceProperties(hipDeviceProp_t *properties, int device) {
  *properties = (hipDeviceProp_t)DEVICE;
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
  *value = attribute == HIP_FUNC_ATTRIBUTE_NUM_REGS ? REGISTERS
           : attribute == HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? THREADS
                                                                   : 0;
  return hipSuccess;
}

static hipError_t launch(hipFunction_t function, unsigned x, unsigned y, unsigned z, unsigned threads, unsigned threadsY,
                         unsigned threadsZ, unsigned shared, hipStream_t stream, void **arguments, void **extra) {
  recordLaunch(function, x, y, z, threads, shared, arguments);
  return hipSuccess;
}

static hipError_t pointerAttribute(void *value, hipPointer_attribute attribute, hipDeviceptr_t pointer) {
  *(hipDeviceptr_t *)value = pointer;
  return hipSuccess;
}

static hipError_t succeed(void) { return hipSuccess; }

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
      {"hipPointerGetAttribute", pointerAttribute}, {"hipGetLastError", succeed},
      {"hipModuleUnload", succeed},
  };
  *address = unsupported;
  // A prefix is enough, because the headers add a revision to some names, as in hipGetDevicePropertiesR0600.
  for (size_t i = 0; i < sizeof known / sizeof *known; i++)
    if (!strncmp(name, known[i].name, strlen(known[i].name)))
      *address = known[i].address;
  return hipSuccess;
}

#ifndef _WIN32
// Up to 3.4, Triton looks each function up by its symbol, and this one's symbol takes the structure of HIP 5.
#undef hipGetDeviceProperties
hipError_t hipGetDeviceProperties(hipDeviceProp_tR0000 *properties, int device) {
  *properties = (hipDeviceProp_tR0000)DEVICE;
  return hipSuccess;
}

#define SYMBOL(name, function) __asm__(".globl " #name "\n.set " #name ", " #function)
SYMBOL(hipGetErrorString, errorString);
SYMBOL(hipGetLastError, succeed);
SYMBOL(hipModuleLoadDataEx, loadModule);
SYMBOL(hipModuleGetFunction, findFunction);
SYMBOL(hipFuncGetAttribute, functionAttribute);
SYMBOL(hipModuleLaunchKernel, launch);
SYMBOL(hipModuleLaunchCooperativeKernel, unsupported);
SYMBOL(hipPointerGetAttribute, pointerAttribute);
#endif
