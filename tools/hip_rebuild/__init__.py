"""Builds Triton's CUDA and HIP driver helpers for Windows CPython, from any host."""
