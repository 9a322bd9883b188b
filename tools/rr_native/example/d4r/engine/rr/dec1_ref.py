"""Stand-in: a module that only the nine Swin stages import."""

DECODERS = ("dec4", "dec3", "dec2", "dec1")
