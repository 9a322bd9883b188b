"""`bench`: the bundled kernels, and what the meter adds to their time on a GPU."""
