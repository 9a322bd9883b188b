"""From source files to a metered output and its receipt, by way of nvcc and ptxas."""
