"""The stages of the network, and the names of their files."""

STAGES = ("enc0", "enc1", "enc2", "enc3", "enc4", "enc5", "dec4", "dec3", "dec2", "dec1", "dec0", "hkpn")
# The output stage, hkpn, always stays as d4r translates it.
NATIVE_STAGES = STAGES[:-1]
# The translated source of the first stage, whose first part the native shader keeps.
TRANSLATED_ENC0 = "enc0.generated.comp"


def family(stage: str) -> str:
    """The name that the stage's scripts and shader start with. The nine inner stages share theirs."""
    return stage if stage in ("enc0", "dec0") else "swin"


def native_files(stage: str) -> tuple[str, str]:
    """The shader and the weights of a native stage, by the names that d4r's own tools expect."""
    return f"{stage}_m.spv", f"weights-{stage}m.bin"
