"""What a build is made from: the JAX tree, ROCm, the compiler, the interpreters and Bazel's options."""
