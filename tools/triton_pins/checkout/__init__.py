"""The checkout on disk: making it, moving it, and saying whether it is as it should be."""
