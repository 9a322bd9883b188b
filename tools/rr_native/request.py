"""What the user asked for, with options or with d4r's variables for them. An option beats its variable."""

import argparse
import os
import re
from typing import NamedTuple

from gpuforge.base import console, receipts
from gpuforge.errors import UsageError
from rr_native.stages import NATIVE_STAGES

FUSE, RELAXED, MIX = "D4R_RR_FUSE", "D4R_RR_RELAXED", "D4R_RR_MIX"
GFX11, ANY_KERNELS = "D4R_RR_GFX11", "D4R_RR_ANY_KERNELS"
DEFAULT_LEVEL = 3
DEFAULT_WORK = "native-work"
# d4r's own scripts fill the work folder too, so a capture's intermediate files stay apart in it.
WORK_SUBFOLDER = "rr-native"
# The side folder that holds a model's new files while they are being published.
INCOMING = ".rr-native-incoming"


class Arithmetic(NamedTuple):
    """How the shaders round, and which GPUs they are for."""

    # None stands for the shaders with no macro about rounding, as d4r's build_native.py compiles them.
    relaxed: int | None = None
    mix: bool = False
    gfx11: bool = False


class Variant(NamedTuple):
    """What decides the shaders, besides their sources and headers."""

    preset: str
    arithmetic: Arithmetic
    defines: tuple[str, ...]

    def macros(self) -> list[str]:
        """The macros of every native shader but for the user's, in the order that d4r's script gives them."""
        relaxed, mix, gfx11 = self.arithmetic
        wanted = {
            "RR_EXACT_CONVERT": relaxed is not None,
            "RR_GFX11": gfx11,
            "RR_PRESET_D": self.preset == "D",
            f"RR_RELAXED={min(relaxed or 0, 2)}": bool(relaxed),
            "RR_NATIVE": relaxed == 3,
            "RR_MIX": mix,
        }
        return [macro for macro, is_wanted in wanted.items() if is_wanted]


# d4r has only the exact arithmetic for RDNA3.
FOR_GFX11 = Arithmetic(relaxed=0, gfx11=True)


class FromDll(NamedTuple):
    dll: str
    preset: str
    any_kernels: bool


class FromCapture(NamedTuple):
    capture: str
    model: str
    frame: int
    stages: tuple[str, ...]
    work: str
    dump_memory: int


class Request(NamedTuple):
    """Every path is absolute."""

    source: FromDll | FromCapture
    d4r: str
    output: str
    arithmetic: Arithmetic
    defines: tuple[str, ...]
    fuse: bool
    jobs: int

    @property
    def in_place(self) -> bool:
        return isinstance(self.source, FromCapture) and self.source.model == self.output

    def arguments(self) -> list[str]:
        """The command line that builds the same model elsewhere, when it is run in the output folder."""
        source, (relaxed, mix, gfx11) = self.source, self.arithmetic
        if isinstance(source, FromDll):
            first = [f"--dll={self._relative(source.dll)}", f"--preset={source.preset}"]
            last = [_switch("any-kernels", source.any_kernels)]
        else:
            first = [self._relative(source.capture), self._relative(source.model), f"--frame={source.frame}"]
            last = ["--stage", *source.stages]
        return [
            *first,
            f"--d4r-dir={self._relative(self.d4r)}",
            *([] if relaxed is None else [f"--relaxed={relaxed}"]),
            *(_switch(name, is_on) for name, is_on in (("mix", mix), ("gfx11", gfx11), ("fuse", self.fuse))),
            *(f"--define={define}" for define in self.defines),
            *("--output", receipts.OUTPUT),
            *last,
        ]

    def environment(self) -> dict[str, str]:
        """What d4r's scripts get: the user's variables, with those that an option replaces set as the option is."""
        relaxed, mix, gfx11 = self.arithmetic
        switches = {FUSE: self.fuse, MIX: mix, GFX11: gfx11}
        switches[ANY_KERNELS] = isinstance(self.source, FromDll) and self.source.any_kernels
        replaced = {*switches, RELAXED, "D4R_DIR"}
        # The scripts run on the pinned packages, which the user's PYTHON variables could replace.
        kept = {name: os.environ[name] for name in os.environ if name not in replaced and not name.startswith("PYTHON")}
        level = {} if relaxed in (None, DEFAULT_LEVEL) else {RELAXED: str(relaxed)}
        return kept | level | {name: "1" for name, is_on in switches.items() if is_on}

    def _relative(self, path: str) -> str:
        # With ./ in front, no folder's name is taken for a command or a home directory.
        name = receipts.relative(path, self.output)
        return name if name.startswith(".") else f"./{name}"


def _switch(name: str, is_on: bool) -> str:
    return f"--{name}" if is_on else f"--no-{name}"


def from_dll(options: argparse.Namespace) -> Request:
    preset, outputs = (
        options.preset,
        [options.capture and absolute_path(options.capture), options.model, options.output],
    )
    # d4r's script takes the preset as the argument before OUT, and so may a user who has only renamed the command.
    if preset is None and options.model:
        preset, outputs = options.capture, outputs[1:]
    if preset is None:
        raise UsageError("--preset is missing", "add --preset D or --preset E")
    any_kernels = bool(os.environ.get(ANY_KERNELS)) if options.any_kernels is None else options.any_kernels
    source, named = FromDll(options.dll, checked_preset(preset), any_kernels), [output for output in outputs if output]
    if len(named) != 1:
        cause = "more than one output is named" if named else "OUT is missing"
        raise UsageError(cause, "run `rr-native --dll DLL --preset D|E OUT`")
    relaxed = options.relaxed
    if relaxed is None and (value := os.environ.get(RELAXED, "").strip()):
        if not re.fullmatch("[+-]?[0-9]{1,9}", value):
            raise UsageError(f"{RELAXED} is {value!r}, which is not a number", "set it to 0, 1, 2 or 3, or unset it")
        relaxed = min(max(int(value), 0), 3)  # As in d4r's scripts, a number beyond the levels is the nearest one.
    return _request(options, source, named[0], relaxed, _is_on(options.mix, MIX))


def from_capture(options: argparse.Namespace) -> Request:
    output = options.output or options.model
    stages = tuple(stage for stage in NATIVE_STAGES if stage in (options.stage or NATIVE_STAGES))
    work = os.path.join(options.work or os.path.join(output, DEFAULT_WORK), WORK_SUBFOLDER)
    capture = absolute_path(options.capture)
    source = FromCapture(capture, options.model, options.frame, stages, work, options.dump_memory << 30)
    return _request(options, source, output, options.relaxed, bool(options.mix))


def checked_preset(name: str) -> str:
    if name.upper() == "F":
        raise UsageError("preset F is another network, which rr-native does not build", "use engine/compile_rr2.py")
    if name.upper() not in ("D", "E"):
        raise UsageError(f"there is no preset {name!r}", "use --preset D or --preset E")
    return name.upper()


def _request(
    options: argparse.Namespace, source: FromDll | FromCapture, output: str, relaxed: int | None, mix: bool
) -> Request:
    arithmetic = Arithmetic(DEFAULT_LEVEL if relaxed is None and isinstance(source, FromDll) else relaxed, mix)
    if _is_on(options.gfx11, GFX11):
        if relaxed or mix:
            console.warn("gfx11 has only the exact arithmetic, so the relaxed level and --mix are left out")
        arithmetic = FOR_GFX11
    d4r, defines = options.d4r_dir or absolute_path(os.environ.get("D4R_DIR") or "."), tuple(options.define or ())
    return Request(source, d4r, output, arithmetic, defines, _is_on(options.fuse, FUSE), options.jobs)


def absolute_path(argument: str) -> str:
    # A shell leaves the tilde of --work=~/x alone.
    return os.path.realpath(os.path.expanduser(argument))


def _is_on(option: bool | None, variable: str) -> bool:
    return os.environ.get(variable) == "1" if option is None else option
