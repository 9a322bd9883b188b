"""The plain serial runs of d4r's commands. They share no code with the builds that they are compared with."""

import json
import os
import shutil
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
        commands = [[python, "-B", sources / script, *arguments] for script, *arguments in scripts]
        commands.append([*compiler, f"-I{folder}", f"-I{sources}", source, "-o", model / f"{stage}_m.spv"])
        for command in commands:
            subprocess.run(list(map(str, command)), cwd=folder, check=True, capture_output=True)
        manifest = manifest.replace(f" {stage}.spv 32 weights-{stage}.bin ", f" {stage}_m.spv 32 {weights.name} ")

    image = sorted(capture.glob("replay/*swin_enc0*/alloc-1.bin"))[frame - 1].read_bytes()
    (model / "weights-enc0m.bin").write_bytes(image + bytes(24) + (model / "weights-enc0m.bin").read_bytes())
    (model / "rr.txt").write_text(manifest.replace(" noopt", ""))


def build_from_dll(d4r, dll, preset, model, macros, *, convert=False):
    """Return the commands that ran, without their folders. `macros` are without -D."""
    python, tools = environments.ensure("3.12", "rr_native_scripts"), toolchains.ensure("glslang") / "bin"
    gfx11, sources, work = "RR_GFX11" in macros, d4r / "engine" / "rr", model / "native-work"
    variables = {"PATH": f"{tools}:{os.defpath}", "D4R_RR_GFX11": str(int(gfx11)), "PYTHONDONTWRITEBYTECODE": "1"}
    commands = []

    def run(program, *arguments):
        commands.append(" ".join(map(without_folder, [program, *arguments])))
        argv = [*([python] if program.suffix == ".py" else []), program, *map(str, arguments)]
        return subprocess.run(argv, env=os.environ | variables, check=True, capture_output=True, text=True).stdout

    run(d4r / "kernels/tools/extract_dlss_ptx.py", dll, work / "ptx")
    shutil.rmtree(work / "translated", ignore_errors=True)
    run(
        *(d4r / "engine/compile_rr.py", "--dll", dll, "--preset", preset, work / "translated"),
        *("--ptx-dir", work / "ptx", "--network-bindings-only"),
    )
    run(sources / "dll_weights.py", dll, work / "tensors", "--model", "DE".index(preset))
    shutil.copytree(work / "translated", model, dirs_exist_ok=True)
    manifest = (model / "rr.txt").read_text().replace("hkpn.spv 32", "hkpn.spv 64").replace(" noopt", "")

    for stage in STAGES:
        folder, weights, shader = work / stage, model / f"weights-{stage}m.bin", model / f"{stage}_m.spv"
        folder.mkdir(exist_ok=True)
        tensors = shutil.copyfile(work / "tensors" / f"{stage}.npz", folder / "weights.npz")
        if stage == "enc0":
            noise = (work / "tensors/noise.bin").read_bytes() * (preset == "E")
            run(sources / "enc0_pack.py", tensors, folder / "enc0_m.bin", folder / "enc0_m_w.h", len(noise))
            weights.write_bytes(noise + (folder / "enc0_m.bin").read_bytes())
            run(sources / "gen_enc0_m.py", model / "enc0.generated.comp", source := folder / "enc0_m.comp")
        elif stage == "dec0":
            run(sources / "dec0_pack.py", tensors, weights, folder / "dec0_m_w.h")
            source = sources / "dec0_m.comp"
        else:
            run(sources / "swin_pack.py", stage, tensors, weights, folder / "swin_stage.h")
            source = sources / "swin_m.comp"
        wide = [f"W_WIDE={run(sources / 'widen_weights.py', weights).strip()}u"] if gfx11 else []
        options = [*(f"-D{macro}" for macro in [*macros, *wide]), f"-I{folder}", f"-I{sources}"]
        run(tools / "glslangValidator", "--target-env", "vulkan1.3", "-V", *options, "-o", shader, source)
        if convert:
            run(sources / "spv_exact_convert.py", shader)
        manifest = manifest.replace(f" {stage}.spv 32 weights-{stage}.bin ", f" {shader.name} 32 {weights.name} ")

    for _, _, shader, _, _, textures, surfaces in (line.split() for line in manifest.split("\n")[2:14]):
        pairs = [[int(offset), layout] for offset, layout in (pair.split(":") for pair in surfaces.split(","))]
        sidecar = json.dumps({"textures": json.loads(f"[{textures}]"), "surfaces": pairs})
        (model / shader.replace(".spv", ".json")).write_text(f"{sidecar}\n")
    (model / "rr.txt").write_text(manifest.replace("\nstage", "\narithmetic gfx11" * gfx11 + "\nstage", 1))
    for name in ("ptx", "tensors", "translated"):
        shutil.rmtree(work / name)
    return commands


def without_folder(argument):
    return "-I" if str(argument).startswith("-I") else os.path.basename(str(argument))
