"""The plain serial run of d4r's commands. It shares no code with the build that it is compared with."""

import subprocess

from gpuforge.provision import environments, toolchains

SWIN = ("enc1", "enc2", "enc3", "enc4", "enc5", "dec4", "dec3", "dec2", "dec1")
STAGES = (*SWIN, "dec0", "enc0")
# In the stand-in capture, only these have a grid side of 5 or less.
SMALL_GRIDS = ("enc4", "enc5", "dec4")


def build(d4r, capture, model, work, frame=2):
    python = environments.ensure("3.12", "rr_native_scripts")
    compiler = [toolchains.ensure("glslang") / "bin" / "glslangValidator", "-V", "--target-env", "vulkan1.3"]
    sources = d4r / "engine" / "rr"
    manifest = (model / "rr.txt").read_text()

    for stage in STAGES:
        folder = work / stage
        folder.mkdir(parents=True, exist_ok=True)
        block = "1,1" if stage in SMALL_GRIDS else "5,5"
        weights = model / f"weights-{stage}m.bin"
        scripts = [["phase_dump.py", capture, stage, frame, block, "dump.npz"]]
        if stage in SWIN:
            source = sources / "swin_m.comp"
            scripts += [
                ["swin_ref.py", capture, stage, frame, "w.npz", "--extract", "dump.npz", "--dump-block", block],
                ["swin_pack.py", stage, "w.npz", weights, "swin_stage.h"],
            ]
        elif stage == "dec0":
            source = sources / "dec0_m.comp"
            scripts += [
                ["dec0_ref.py", capture, frame, "w.npz", "--extract", "dump.npz"],
                ["dec0_pack.py", "w.npz", weights, "dec0_m_w.h"],
            ]
        else:
            source = folder / "enc0_m.comp"
            scripts += [
                ["enc0_ref.py", capture, frame, "w.npz", "--extract", "dump.npz"],
                ["enc0_pack.py", "w.npz", weights, "enc0_m_w.h", 1024],
                ["gen_enc0_m.py", model / "enc0.generated.comp", source],
            ]
        commands = [[python, "-B", sources / script, *words] for script, *words in scripts]
        commands.append([*compiler, f"-I{folder}", f"-I{sources}", source, "-o", model / f"{stage}_m.spv"])
        for command in commands:
            subprocess.run(list(map(str, command)), cwd=folder, check=True, capture_output=True)
        manifest = manifest.replace(f" {stage}.spv 32 weights-{stage}.bin ", f" {stage}_m.spv 32 {weights.name} ")

    image = sorted(capture.glob("replay/*swin_enc0*/alloc-1.bin"))[frame - 1].read_bytes()
    (model / "weights-enc0m.bin").write_bytes(image + bytes(24) + (model / "weights-enc0m.bin").read_bytes())
    (model / "rr.txt").write_text(manifest.replace(" noopt", ""))
