"""What needs a GPU: launching metered kernels, and timing them."""
