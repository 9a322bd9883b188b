"""Which files the host's preprocessor read, and where it looked for others, from its own account (`-v -dI`)."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

ACCOUNT_FLAGS = ("-v", "-dI")

_ENTERED = re.compile(rb'^# 1 "([^<].*)" 1(?: \d)*$', re.MULTILINE)
_INCLUDE = re.compile(rb'^#(?:include|include_next|import) (<[^>\n]*|"[^"\n]*)', re.MULTILINE)
_SEARCH_LIST = re.compile(r'^#include "\.\.\." search starts here:$(.*?)^End of search list', re.MULTILINE | re.DOTALL)
_IGNORED_FOLDER = re.compile(r'^ignoring \w+ directory "(.*)"$', re.MULTILINE)
_PROGRAM = re.compile(r'^ (?:"([^"]+)"|(\S+)) -(?:E|cc1) ', re.MULTILINE)
_SPECS = re.compile(r"^Reading specs from (.*)", re.MULTILINE)
_CLOCK = re.compile(rb":\d\d:\d\d| [ \d]\d 2\d\d\d")

_COMMENT = re.compile(rb'("(?:\\.|[^"\\\n])*"|<[\w./-]+>)|//[^\n]*|/\*.*?\*/', re.DOTALL)
# The preprocessor does not report `__has_include`. Libraries wrap it in macros that have the same words in their name.
_TEST = rb"\w*has_include\w*"
_HARMLESS_TEST = re.compile(
    rb"(?:defined[\s(]*|#\s*(?:ifn?def|undef)\s+)%b|#\s*define\s+%b\((\w+)\)\s*(?:0|%b\(\1\))" % ((_TEST,) * 3),
    re.IGNORECASE,
)
_TESTED_NAME = re.compile(rb'has_include\w*\s*(?:\(\s*(<[^>\n]*|"[^"\n]*))?', re.IGNORECASE)
_EMBED = re.compile(rb"#\s*embed\b|__has_embed\s*\(")


class Account(NamedTuple):
    read: list[str]
    folders: list[str]  # the search path, with the folders that do not exist
    # Each path at which a file that appears, changes or goes could change the result. None if they are not all known.
    watched: list[str] | None


def entered(preprocessed: bytes) -> list[str]:
    names = (re.sub(rb"\\([0-3][0-7]{2}|.)", _unescaped, name) for name in _ENTERED.findall(preprocessed))
    return list(dict.fromkeys(map(os.fsdecode, names)))


def account(argv: Sequence[str], source: str, base: Path, preprocessed: bytes, log: str) -> Account:
    """What the run of `argv` with `ACCOUNT_FLAGS` shows. It ran in `base`, and printed `log` in the C locale."""
    read = [source, *entered(preprocessed)]
    listed = _SEARCH_LIST.search(log)
    programs = ["".join(match) for match in _PROGRAM.findall(log)]
    if not listed:
        return Account(read, [], None)
    folders = [line[1:] for line in listed[1].splitlines() if line.startswith(" ")] + _IGNORED_FOLDER.findall(log)
    tested = _tested_names([os.fsencode(" ".join(argv)), *(_content(base / name) for name in read)])
    if tested is None or not programs or _CLOCK.search(preprocessed):
        return Account(read, folders, None)
    forced = [f'"{name}' for flag, name in pairwise(argv) if flag == "-include"]
    # GCC includes stdc-predef.h unasked.
    names = {*map(os.fsdecode, (*_INCLUDE.findall(preprocessed), *tested)), *forced, "<stdc-predef.h"}
    beside_includers = {"", *map(os.path.dirname, read)}
    looked_at = (
        os.path.join(folder, name[1:])
        for name in names
        for folder in (folders if name[0] == "<" else [*folders, *beside_includers])
    )
    return Account(read, folders, [*read, *programs, *_SPECS.findall(log), *looked_at])


def _tested_names(texts: Iterable[bytes]) -> list[bytes] | None:
    """The operands of `__has_include`, each with its opening bracket. None if a macro computes one."""
    names = []
    for text in texts:
        text = text.replace(b"\\\r\n", b"").replace(b"\\\n", b"")
        if b"embed" in text and _EMBED.search(text):
            return None
        if b"has_include" in text.lower():
            code = _COMMENT.sub(lambda match: match[1] or b" ", text)
            names += _TESTED_NAME.findall(_HARMLESS_TEST.sub(b"", code))
    return names if all(names) else None


def _content(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""


def _unescaped(match: re.Match[bytes]) -> bytes:
    return bytes([int(match[1], 8)]) if len(match[1]) == 3 else match[1]
