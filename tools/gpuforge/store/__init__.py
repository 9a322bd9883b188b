"""The cache, and atomic publishing of outputs."""
