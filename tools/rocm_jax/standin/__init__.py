"""Small stand-ins for a JAX tree and a ROCm installation, for the example and the tests. Nothing here runs on a GPU."""
