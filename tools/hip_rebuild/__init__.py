"""Lets Triton run without a C compiler, and builds its driver helpers for Windows CPython from any host."""

# The name of the tool in receipts, and of its file of pins.
TOOL = "hip_rebuild"
