"""Scripts that run inside a Windows CPython, beside its Triton. They use the standard library only.

Each takes one JSON argument and prints one line of JSON last, since Triton may print before it.
"""
