"""The commands that act on a user's Python: `install`, `uninstall` and `status`."""

from __future__ import annotations

import argparse

from gpuforge.base import console
from gpuforge.errors import BuildError, MissingError, UsageError
from hip_rebuild.backends import BACKENDS
from hip_rebuild.hook import diagnosis, installation
from hip_rebuild.hook.distribution import INFO, PACKAGE, PTH, Distribution
from hip_rebuild.target import interpreter, trials
from hip_rebuild.target.interpreter import Interpreter

_HOOKS = {"ours": "gpuforge's", "none": "none", "other": "one of your own"}
_OUTCOMES = {True: "works", False: "fails", None: "not tried"}


def install(options: argparse.Namespace) -> None:
    with interpreter.opened(options.python_exe) as target:
        found = target.facts()
        distribution = Distribution(target.windows)
        if found.suffix not in distribution.suffixes() or not (target.windows or found.libc == "glibc"):
            python = f"Python {found.python} and loads *{found.suffix}"
            raise UsageError(f"{target.path} is {python}, for which no toolchain is pinned", interpreter.SUPPORTED)
        if finding := diagnosis.too_old(target, found):
            raise UsageError(*finding)
        site = target.outer(found.sites[0])
        paths = [site / PACKAGE, site / INFO, site / PTH]
        if options.dry_run:
            lines = [f"would write {path}" for path in paths]
            if not found.reads_pth:
                lines.append(f"would add `import site` to the ._pth file beside {target.path}")
            console.result(lines, {"helpers": [], "hook": {"paths": paths}}, as_json=options.json)
            return

        installation.ensure(site, distribution)
        changed = [] if found.reads_pth else installation.set_import_site(target.path, wanted=True)
        for path in changed:
            console.note(f"added `import site` to {path}, without which this Python reads no .pth file")
        _confirm(target, options.backend, target.inner(site / PACKAGE))

    size = sum(path.stat().st_size for path in paths[0].rglob("*") if path.is_file())
    console.note(f"the hook is installed, and takes {size / 1e6:.0f} MB")
    details = {"helpers": [], "hook": {"paths": paths, "changed": changed, "bytes": size}}
    console.result(paths, details, as_json=options.json)


def uninstall(options: argparse.Namespace) -> None:
    with interpreter.opened(options.python_exe) as target:
        removed = [path for site in target.facts().sites for path in installation.remove(target.outer(site))]
        restored = installation.set_import_site(target.path, wanted=False)
    for path in removed:
        if path.is_dir():
            console.note(f"{path} stays, with the files in it that are yours")
    for path in restored:
        console.note(f"took our `import site` out of {path}")
    if not removed:
        console.note(f"nothing of ours is installed in {target.path}")
    console.result(removed, {"removed": removed, "restored": restored}, as_json=options.json)


def status(options: argparse.Namespace) -> None:
    """Do what a user's program does, in its Python and with its caches, and say why that fails."""
    with interpreter.opened(options.python_exe) as target:
        found = target.facts()
        if not (found.triton or found.torch):
            raise MissingError(
                f"{target.path} has no {target.triton_name} and no torch",
                "install it there, or name the Python that has it",
            )
        kernels = trials.of_kernels(target, options.backend) if found.triton else []
        functions = [trials.run(target, trials.FUNCTION)] if found.torch else []
        findings = diagnosis.explain(target, found, [*kernels, *functions])

    hook = next((trial.hook for trial in kernels if trial.hook), "ours" if found.starts_hook else "none")
    libraries = [f"{name} {version}" for name, version in (("Triton", found.triton), ("torch", found.torch)) if version]
    lines = [f"{' and '.join(libraries)} on CPython {found.python}", f"hook: {_HOOKS[hook]}"]
    for trial in [*kernels, *functions]:
        if not trial.no_driver:
            lines += [f"{trial.subject} {step}: {_OUTCOMES[outcome]}" for step, outcome in trial.steps.items()]
    details = {
        "ok": not findings,
        "python": found.python,
        "triton": found.triton,
        "torch": found.torch,
        "hook": hook,
        "backends": {trial.subject: {**trial.steps, "error": trial.error} for trial in kernels if not trial.no_driver},
        "compile": next(({**trial.steps, "error": trial.error} for trial in functions), None),
        "causes": [finding.cause for finding in findings],
        "cure": diagnosis.summary(findings)[1] or None,
    }
    console.result(lines, details, as_json=options.json)
    if findings:
        raise MissingError(*diagnosis.summary(findings))


def _confirm(target: Interpreter, backend: str | None, package: str) -> None:
    """See that a new process starts the hook and, if it has Triton and a GPU, launches a kernel."""
    found = target.facts(byte_compile=package)
    if not found.starts_hook:
        raise BuildError(f"{target.path} does not run {PTH}", "start that Python without -S, and try again")
    if not found.triton:
        console.note("this Python has no Triton yet; the hook will serve the one that you install")
        return
    tried = trials.of_kernels(target, backend)
    if all(trial.no_driver for trial in tried):
        if backend in BACKENDS:
            raise MissingError(*diagnosis.summary(diagnosis.explain(target, found, tried)))
        console.note("no GPU was found, so no kernel was launched; `hip-rebuild status` checks that later")
    elif findings := diagnosis.explain(target, found, tried):
        cause, fix = diagnosis.summary(findings)
        raise BuildError(f"the hook is installed, but Triton still fails\n{cause}", fix)
    elif any(trial.hook == "other" for trial in tried):
        console.note("another hook already replaces Triton's compile step there, and ours leaves it alone")
