"""What the tests and the benchmark of hip_rebuild set up."""
