"""`ptx-fuel nvcc`: a build that gives a metered program."""
