"""Would d4r's loader take this model, and would each shader find what it expects?"""

import codecs
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpuforge.base import processes
from gpuforge.provision import toolchains
from rr_native import bindings, loader, manifest, plan, spirv, surface_calls
from rr_native.manifest import Manifest


def model(folder: Path, jobs: int) -> tuple[Manifest, list[str]]:
    """The live manifest, and every problem. No lock is taken, so that a read-only model can be checked."""
    while True:
        live = manifest.read(folder)
        found = problems(folder, live, jobs)
        if not found or manifest.read(folder) == live:  # else a build has published meanwhile
            break
    start = (folder / manifest.NAME).read_bytes()
    if start.startswith(codecs.BOM_UTF8) or start[:1].isspace():
        found.insert(0, f"{manifest.NAME} has a BOM or blank space before {manifest.MAGIC}; a build removes it")
    return live, found


def problems(folder: Path, candidate: Manifest, jobs: int) -> list[str]:
    """Every problem that the model in `folder` would have with `candidate` as its `rr.txt`."""
    if not candidate.stages:
        return list(candidate.problems)
    toolchain = toolchains.ensure(plan.TOOLCHAIN)

    def of_pipeline(pipeline: tuple[str, str, list[bindings.Slot]]) -> list[str]:
        stage, shader, layout = pipeline
        if loader.size_problem(folder / shader):
            return []  # reported with the other files
        found = validate(toolchain, folder / shader)
        found = found or bindings.problems(spirv.interface((folder / shader).read_bytes()), layout)
        return [f"{stage}: {Path(shader).name} {problem}" for problem in found]

    with ThreadPoolExecutor(jobs) as pool:
        of_shaders = [problem for found in pool.map(of_pipeline, bindings.pipelines(candidate)) for problem in found]
    return [*candidate.problems, *loader.file_problems(folder, candidate), *of_shaders]


def validate(toolchain: Path, shader: Path) -> list[str]:
    if not spirv.is_module(shader.read_bytes()):
        return ["is not SPIR-V"]
    complaint = _complaint(toolchain, shader)
    if surface_calls.COMPLAINT in complaint:
        with tempfile.TemporaryDirectory(prefix="rr-native-") as scratch:
            copy = Path(scratch, shader.name)
            copy.write_bytes(surface_calls.without(shader.read_bytes()))
            complaint = _complaint(toolchain, copy)
    return [complaint] if complaint else []


def _complaint(toolchain: Path, shader: Path) -> str:
    command: processes.Command = [toolchain / "bin" / "spirv-val", "--target-env", "vulkan1.3", shader]
    done = processes.run(command, step=f"validating {shader}", check=False)
    return f"fails spirv-val: {(done.stdout + done.stderr).strip()}" if done.returncode else ""
