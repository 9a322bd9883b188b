"""Changes to Triton, Inductor and CuPy that put the meter between their compilers and the GPU.

Under `exec`, startup/sitecustomize.py loads these files by their paths into the command's Python, which may be any from
3.9 up and may lack gpuforge. So each imports only the standard library, and is given the module that it changes.

`meter(text, **options)` stands for `instrument.instrument_or_explain`.
"""
