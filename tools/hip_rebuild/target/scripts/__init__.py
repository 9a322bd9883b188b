"""Scripts that run inside the target, beside its Triton, on CPython 3.10 and later with the standard library alone.

main.py starts them. Each has a function `main`, which takes a job and returns an answer, both as JSON data.
"""
