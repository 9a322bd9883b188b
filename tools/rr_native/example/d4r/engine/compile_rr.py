"""Stand-in: compile_rr.py --dll DLL --preset D|E OUT_DIR --ptx-dir DIR --network-bindings-only"""

import hashlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

match sys.argv[1:]:
    case ["--dll", dll, "--preset", "D" | "E" as preset, out, "--ptx-dir", ptx, "--network-bindings-only"]:
        engine, model = Path(__file__).resolve().parent, Path(out)
    case _:
        sys.exit(__doc__)


def compile_shader(source, name, *macros):
    architecture = ["-DRR_GFX11"] * (os.environ.get("D4R_RR_GFX11") == "1")
    command = ["glslangValidator", "-V", "--target-env", "vulkan1.3", *architecture, *macros]
    subprocess.run([*command, source, "-o", model / name], check=True)


def module_of(stage):
    """Preset D takes its own kernel where there is one, and that has the longer name."""
    entries = {re.search(r"\.entry (\w+)", path.read_text())[1]: path for path in Path(ptx).iterdir()}
    names = sorted((name for name in entries if f"_{stage}_" in name), key=len)
    return entries[names[-1 if preset == "D" else 0]]


model.mkdir(parents=True, exist_ok=True)
manifest = f"D4RR0001\npreset {'ABCDE'.index(preset) + 1}\n"
for stage in [*(f"enc{level}" for level in range(6)), *(f"dec{level}" for level in range(4, -1, -1)), "hkpn"]:
    translator = [sys.executable, engine / "rr" / "ptx2rr.py", module_of(stage), model / f"{stage}.generated.comp"]
    bindings = subprocess.check_output(translator, text=True).strip()
    manifest += f"stage {stage} {stage}.spv 32 weights-{stage}.bin {bindings}{' noopt' * (stage == 'enc1')}\n"
for stage, size in (("enc0", 1032), ("hkpn", 480)):
    manifest += f"template {stage} {stage}.args\n"
    (model / f"{stage}.args").write_bytes(hashlib.shake_128(Path(dll).read_bytes() + preset.encode()).digest(size))
compile_shader(model / "hkpn.generated.comp", "hkpn.spv")
for number in "01":
    compile_shader(engine / "exposure_k.comp", f"exposure_rr{number}.spv", f"-DPASS={number}")
(model / "weights-hkpn.bin").write_bytes(bytes(16))
(model / "rr.txt").write_text(manifest)
(model / "model.json").write_text(json.dumps({"stages": {"hkpn": {"shader": "generated from the DLL"}}}))
