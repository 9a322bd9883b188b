"""The code that `hip-rebuild install` copies into the target, where this package is named gpuforge_triton.

It runs on CPython 3.10 and later with the standard library alone, and its modules do not import each other.
`hip-rebuild uninstall` removes it.
"""
