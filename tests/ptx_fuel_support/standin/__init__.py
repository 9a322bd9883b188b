"""A stand-in for the CUDA driver and CUPTI, whose kernels run in the emulator."""
