"""Build, repair and audit JAX's ROCm wheels.

This package is copied into old containers, so it runs on CPython 3.6, and imports only the standard library and
gpuforge's `base` and `errors`.
"""

from gpuforge import __version__

__all__ = ["__version__"]
