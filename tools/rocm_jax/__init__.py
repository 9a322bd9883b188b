"""Build, repair and audit JAX's ROCm wheels.

This package is copied into old containers, so it runs on CPython 3.6, and imports only the standard library.
"""

__version__ = "0.1.0"
