"""Logs the files and variables that a script reads, as a compiler's dependency file does.

This folder is on the PYTHONPATH of d4r's scripts, so Python runs this file before each of them, and before each script
that they start. It imports only what Python has loaded already, so it changes nothing that a script would import.

A record of the log is `KIND NUL NAME NUL STAMP NUL`. The stamp is taken before the file is read.
"""

import os
import stat
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence
    from typing import Any

# Python and the pinned packages are in a step's key already. The script's own folder joins sys.path only later.
_FOLDERS = (os.path.join(os.path.abspath(folder), "") for folder in sys.path)
_LIBRARIES = tuple(folder for folder in _FOLDERS if not os.path.abspath(sys.argv[0]).startswith(folder))
_ENVIRON_MODULES = ("os", "collections.abc", "_collections_abc")
_stat = os.stat
_logged: set[str] = set()


def _log(kind: str, name: str, stamp: str = "") -> None:
    record = f"{kind}\0{name}\0{stamp}\0"
    if record not in _logged and "\0" not in name:
        _logged.add(record)
        os.write(_descriptor, os.fsencode(record))


def _log_path(kind: str, path: object) -> None:
    if not isinstance(path, str | bytes | os.PathLike):
        return
    name = os.path.abspath(os.fsdecode(path))
    if not (name + os.sep).startswith(_LIBRARIES):
        try:
            status = _stat(name)
            fields = status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
            _log(kind, name, " ".join(map(str, fields)) if stat.S_ISREG(status.st_mode) else "")
        except (OSError, ValueError):
            _log(kind, name)


def _log_shader(path: str, folders: list[str], seen: set[str]) -> None:
    """A compiler that a script starts is not traced, so every file that its source could include counts."""
    import re

    _log_path("import", path)
    if path in seen or not os.path.isfile(path):
        return
    seen.add(path)
    folders = [*folders, os.path.dirname(path)]
    with open(path, "rb") as source:
        for name in re.findall(rb'#\s*include\s*["<]([^">\n]+)', source.read()):
            for folder in folders:
                _log_shader(os.path.abspath(os.path.join(folder, os.fsdecode(name))), folders, seen)


def _audit(event: str, arguments: "tuple[Any, ...]") -> None:
    if event == "open":
        path, _, flags = arguments
        if isinstance(path, str) and f"{os.sep}__pycache__{os.sep}" in path and not path.startswith(_LIBRARIES):
            # Python trusts bytecode by its source's size and time, which an edit can keep. Now it reads the source.
            raise FileNotFoundError(path)
        _log_path("write" if flags & (os.O_WRONLY | os.O_RDWR) else "read", path)
    elif event == "subprocess.Popen" and not isinstance(arguments[1], str | bytes):
        argv = [*map(os.fsdecode, arguments[1])]
        for argument in argv:
            if os.path.basename(argv[0]).startswith("glslang") and argument.endswith(".comp"):
                _log_shader(os.path.abspath(argument), [each[2:] for each in argv if each.startswith("-I")], set())
            else:
                _log_path("stat", argument)


class _ImportLogger:
    """Finds no module, but logs where one could be: a file that appears there later would be imported instead."""

    @staticmethod
    def find_spec(name: str, path: "Sequence[str] | None" = None, target: object = None) -> None:
        for folder in sys.path if path is None else path:
            if not os.path.join(folder, "").startswith(_LIBRARIES):
                stem = os.path.join(folder, name.rpartition(".")[2])
                _log_path("import", f"{stem}.py")
                _log_path("import", os.path.join(stem, "__init__.py"))


def _logging(kind: str, function: "Callable[..., Any]") -> "Callable[..., Any]":
    def logged(path: object = ".", **options: object) -> object:
        _log_path(kind, path)
        return function(path, **options)

    return logged


class _Enumerated(str):
    """A variable's name that came from going through all of them, which a script does to pass them on."""


def _log_variable(pattern: str) -> None:
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__") in _ENVIRON_MODULES:
        frame = frame.f_back
    if not frame.f_code.co_filename.startswith((*_LIBRARIES, "<frozen ")):
        _log("variable", pattern)


def _trace_variables() -> None:
    environ: Any = type(os.environ)
    get, iterate = environ.__getitem__, environ.__iter__

    def logged_get(self: object, name: str | bytes) -> object:
        if not isinstance(name, _Enumerated):
            _log_variable(os.fsdecode(name))
        return get(self, name)

    def logged_iterate(self: object) -> "Iterator[object]":
        _log_variable("D4R_*")
        return (_Enumerated(name) if isinstance(name, str) else name for name in iterate(self))

    environ.__getitem__, environ.__iter__ = logged_get, logged_iterate


if __name__ == "sitecustomize" and "RR_NATIVE_TRACE" in os.environ:
    _descriptor = os.open(os.environ["RR_NATIVE_TRACE"], os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
    _trace_variables()
    sys.meta_path.insert(0, _ImportLogger)
    for _name, _kind in (("stat", "stat"), ("listdir", "list"), ("scandir", "list")):
        setattr(os, _name, _logging(_kind, getattr(os, _name)))
    sys.addaudithook(_audit)
