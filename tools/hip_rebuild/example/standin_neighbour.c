// The DLL beside the stand-in amdhip64.dll. It supplies the HIP version, 7.1.0.
int neighbourVersion(void) { return 70100000; }
