// A stand-in nvcuda.dll for the load test: one device, and one kernel, named "kernel".
#include "cuda.h"
#include "standin.h"

CUresult cuGetErrorString(CUresult code, const char **text) {
  *text = "stand-in error";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  *device = ordinal;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
  *value = attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT ? PROCESSORS
           : attribute == CU_DEVICE_ATTRIBUTE_WARP_SIZE          ? WARP_SIZE
                                                                 : 1;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
  *context = (CUcontext)1;
  return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  *module = (CUmodule)MODULE;
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  *function = (CUfunction)FUNCTION;
  return strcmp(name, "kernel") ? CUDA_ERROR_NOT_FOUND : CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function) {
  *value = attribute == CU_FUNC_ATTRIBUTE_NUM_REGS ? REGISTERS : 0;
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **arguments, void **extra) {
  recordLaunch(function, config->gridDimX, config->gridDimY, config->gridDimZ, config->blockDimX,
               config->sharedMemBytes, arguments);
  return CUDA_SUCCESS;
}
