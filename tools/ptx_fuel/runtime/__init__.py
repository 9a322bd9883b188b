"""What needs a GPU: loading metered modules, launching their kernels and reading their totals."""
