"""Check out the Triton that a PyTorch tree pins, as TheRock's wheel build expects to find it."""
