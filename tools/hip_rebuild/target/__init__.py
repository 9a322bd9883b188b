"""The target: the Python, on Windows or Linux, whose Triton is asked about, cured or tested."""
