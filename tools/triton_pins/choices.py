"""What the options and their defaults choose: the plan, its commit, and the version that PyTorch requires."""

import os
from argparse import Namespace
from pathlib import Path

from gpuforge.base import console, receipts
from gpuforge.errors import MismatchError, UsageError
from triton_pins.planning import pin, torch_tree
from triton_pins.planning.plan import Plan, read_patches

JOBS = 4


def plan(options: Namespace) -> Plan:
    folder = Path(os.path.realpath(options.checkout_dir or _script_dir(options) / options.repo_name))
    torch_dir, windows = options.torch_dir or _script_dir(options) / "pytorch", options.platform == "windows"
    if windows and options.hipify:
        console.warn("--hipify has no effect for Windows")
    device, origin, required, warnings = options.device or "rocm", options.gitrepo_origin, None, []
    if options.installed:
        from triton_pins.planning import distributions  # The readers of zip files and of metadata are heavy.

        torch = distributions.installed_torch(options.installed)
        device, required = distributions.device_of(torch), distributions.requirement(torch)
        chosen = _named_outright(options, device) or distributions.pin_of(torch, origin, release=options.release)
        if torch.requires and options.device not in (None, device):
            raise UsageError(f"{torch.label} is built for {device}, not {options.device}", "drop --device")
    elif windows and device == "rocm":
        if options.release:
            console.warn("--release has no effect for Windows")
        chosen = pin.for_windows(origin, options.repo_hashtag, _script_dir(options))
    else:
        tree = torch_tree.Tree(torch_dir, device, by_therock=by_therock(options))
        chosen = _named_outright(options, device) or tree.chosen(origin, release=options.release)
        try:
            required = tree.requirement(release=options.release)
        except torch_tree.UnknownRulesError as error:
            warnings.append(f"the version that PyTorch requires is unknown: {error}")
    if (pinned := pin.as_commit(chosen.ref)) and options.commit not in (None, pinned):
        cause = f"--commit is {options.commit}, but {chosen.source} pins {pinned}"
        raise MismatchError(cause, "restore that pin, or drop --commit")
    # Only torch's commit pin changes what is written. Any other ref can be named outright, and outlives its file.
    again = f"--torch-dir={receipts.relative(torch_dir, folder)}" if chosen.nightly else f"--repo-hashtag={chosen.ref}"
    return Plan(
        folder=folder,
        platform=options.platform,
        pin=chosen,
        pin_arguments=[again] if device == "rocm" else [again, f"--device={device}"],
        commit=pinned or options.commit,
        update=options.update,
        required=required,
        warnings=warnings,
        depth=options.depth,
        submodules=options.submodules,
        # Only TheRock reads `build_env.json`, and committing it changes the hash in the wheel's version.
        hipify=not windows and (device != "cuda" if options.hipify is None else options.hipify),
        commit_hipify=options.commit_hipify,
        patches=read_patches(options.patch_dir) if options.patch_dir else [],
        jobs=options.jobs or JOBS,
    )


def by_therock(options: Namespace) -> bool:
    """Whether TheRock will build the wheel and give it a suffix, which it does not do on Windows."""
    is_inside = options.platform == "linux" and (_script_dir(options) / pin.SCRIPT).exists()
    return options.version_suffix is not None or is_inside


def _named_outright(options: Namespace, device: str) -> pin.Pin | None:
    origin = pin.ORIGINS[device] if options.gitrepo_origin is None else options.gitrepo_origin
    return None if options.repo_hashtag is None else pin.checked(origin, "--repo-hashtag", options.repo_hashtag)


def _script_dir(options: Namespace) -> Path:
    """The folder that the default folders are in, as they are beside TheRock's script."""
    return options.script_dir or Path(pin.SCRIPT_DIR if os.path.isdir(pin.SCRIPT_DIR) else "")
