"""The version that the Triton wheel will have, and whether it is the one that PyTorch requires."""
