"""Would d4r's loader take this model, and would each shader find what it expects?"""

import codecs
from pathlib import Path

from gpuforge import __version__
from gpuforge.base import digests, memos, processes, text
from gpuforge.provision import toolchains
from rr_native.model import bindings, manifest, spirv, surface_calls
from rr_native.model.manifest import Manifest

TOOLCHAIN = "glslang"


def model(folder: Path) -> tuple[Manifest, list[str]]:
    """The live manifest, and every problem. No lock is taken, so that a read-only model can be checked."""
    while True:
        live = manifest.read(folder)
        found = problems(folder, live)
        if not found or manifest.read(folder) == live:  # Otherwise a build has published meanwhile.
            break
    start = (folder / manifest.NAME).read_bytes()
    if start.startswith(codecs.BOM_UTF8) or start[:1].isspace():
        found.insert(0, f"{manifest.NAME} has a BOM or blank space before {manifest.MAGIC}; a build removes it")
    return live, found


def problems(folder: Path, candidate: Manifest) -> list[str]:
    """Every problem that the model in `folder` would have with `candidate` as its `rr.txt`."""
    if not candidate.stages:
        return list(candidate.problems)
    toolchain = toolchains.ensure(TOOLCHAIN)
    found = [*candidate.problems, *manifest.file_problems(folder, candidate)]
    for stage, shader, layout in bindings.pipelines(candidate):
        if not manifest.size_problem(folder / shader):
            module = (folder / shader).read_bytes()
            of_shader = validate(toolchain, module) or bindings.problems(module, layout)
            found += [f"{stage}: {Path(shader).name} {problem}" for problem in of_shader]
    return found


def validate(toolchain: Path, module: bytes) -> list[str]:
    """A pass is remembered, since a build validates a shader when it is compiled and whenever it is published."""
    if not spirv.is_module(module):
        return ["is not SPIR-V"]
    question, evidence = ["valid SPIR-V", digests.of_bytes(module)], [str(toolchain), __version__]
    if not memos.recall(question, evidence):
        complaint = _complaint(toolchain, module)
        if surface_calls.COMPLAINT in complaint:
            complaint = _complaint(toolchain, surface_calls.without(module))
        if complaint:
            return [complaint]
        memos.remember(question, evidence, "valid")
    return []


def _complaint(toolchain: Path, module: bytes) -> str:
    """spirv-val reads the very bytes that we go on to parse, so a file that is replaced meanwhile cannot mislead us."""
    command: processes.Command = [toolchain / "bin" / "spirv-val", "--target-env", "vulkan1.3", "-"]
    done = processes.run(command, step="validating a shader", stdin=text.decoded(module), env={}, check=False)
    return f"fails spirv-val: {(done.stdout + done.stderr).strip()}" if done.returncode else ""
