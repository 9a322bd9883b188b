// SPDX-License-Identifier: MIT-0
//
// nvcuda.dll is delay-loaded, so that the helper imports on a machine with no NVIDIA driver.
// A delay load that fails ends the process. This hook makes it a CUDA error instead, which
// Triton raises as RuntimeError. The compiler includes it ahead of Triton's source.
#define WIN32_LEAN_AND_MEAN
#include <windows.h>

#include <delayimp.h>
#include <string.h>

#include "cuda.h"

// On x64 the caller owns the arguments, so one function can stand for every signature.
static CUresult fallbackFail(void) { return CUDA_ERROR_SHARED_OBJECT_SYMBOL_NOT_FOUND; }

static CUresult fallbackExplain(CUresult code, const char **text) {
  *text = "nvcuda.dll cannot be loaded: install the NVIDIA driver";
  return CUDA_SUCCESS;
}

// What is returned at dliStartProcessing is called but not remembered, so the next call looks again.
static FARPROC WINAPI fallbackHook(unsigned stage, PDelayLoadInfo call) {
  if (stage != dliStartProcessing)
    return NULL;
  HMODULE driver = LoadLibraryA(call->szDll);
  if (driver && GetProcAddress(driver, call->dlp.szProcName))
    return NULL;
  return strcmp(call->dlp.szProcName, "cuGetErrorString") ? (FARPROC)fallbackFail : (FARPROC)fallbackExplain;
}

PfnDliHook __pfnDliNotifyHook2 = fallbackHook;
