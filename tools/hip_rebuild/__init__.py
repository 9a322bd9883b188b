"""Lets Triton run without a C compiler, and builds its driver helpers for Windows CPython from any host."""
