// SPDX-License-Identifier: MIT-0
//
// Stock Triton pastes the path of the HIP runtime into its source, which ties the
// binary to one machine. This asks Triton for the path when the module is imported.
#include <wchar.h>

// A new reference to the path as a str, or NULL with an exception set.
static PyObject *askTritonForRuntime(void) {
  PyObject *driver = PyImport_ImportModule("triton.backends.amd.driver");
  if (!driver)
    return NULL;
  PyObject *answer = PyObject_CallMethod(driver, "_get_path_to_hip_runtime_dylib", NULL);
  Py_DECREF(driver);
  if (!answer)
    return NULL;
  PyObject *path = PyOS_FSPath(answer);
  Py_DECREF(answer);
  return path;
}

// `absolute` holds a backslash. On failure GetLastError() has the reason.
static HMODULE openRuntime(const wchar_t *absolute) {
  // A second copy of the runtime would not know the memory that PyTorch's copy allocated.
  // This form takes a reference, which Triton's error paths give back with FreeLibrary.
  HMODULE runtime = NULL;
  if (GetModuleHandleExW(0, wcsrchr(absolute, L'\\') + 1, &runtime))
    return runtime;
  // Both searches start in the DLL's own folder. No one set of flags covers the folders of
  // os.add_dll_directory, which ROCm's wheels use, and PATH, which the HIP SDK uses.
  runtime = LoadLibraryExW(absolute, NULL, LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR | LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
  return runtime ? runtime : LoadLibraryExW(absolute, NULL, LOAD_WITH_ALTERED_SEARCH_PATH);
}

// The runtime's handle, or NULL with an exception set: OSError, naming the path, if it does not load.
static void *adapterLoadRuntime(void) {
  PyObject *path = askTritonForRuntime();
  if (!path)
    return NULL;
  HMODULE runtime = NULL;
  wchar_t *given = PyUnicode_AsWideCharString(path, NULL);
  if (given) {
    wchar_t *absolute = _wfullpath(NULL, given, 0);
    runtime = absolute ? openRuntime(absolute) : NULL;
    if (!runtime)
      PyErr_SetExcFromWindowsErrWithFilenameObject(PyExc_OSError, (int)GetLastError(), path);
    free(absolute);
    PyMem_Free(given);
  }
  Py_DECREF(path);
  return runtime;
}
