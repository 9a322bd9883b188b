"""Finding the code that each hunk of a patch was made for.

Git puts a hunk at the nearest lines that match, which may be other code that looks the same. So the places are chosen
here, and git is given a patch that replaces whole files.
"""

import codecs
import math
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from gpuforge.checkouts import objects

# The lines of a file, each with its line break. None stands for a file that does not exist.
Reader = Callable[[str], list[bytes] | None]
Positions = defaultdict[bytes, list[int]]

_HEADER = re.compile(rb"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@ ?(.*)")
# A line that starts a top-level class or function. The group that matched is its name.
_DEFINITION = re.compile(rb"(?:class|struct) +(\w+)|(?=[A-Za-z_])[^(=]{0,200}?(\w+)\(")
_USUAL_CONTEXT = 3
# Code that has this share of a hunk's lines could be what the hunk was made for, after later edits.
_LOOKALIKE_SHARE = 0.75


class MisfitError(Exception):
    """A hunk has no place, or more than one."""


class Hunk(NamedTuple):
    # Where it starts in the file before the patch, and after it.
    line: int
    new_line: int
    # The name of the function or class that its header places it in, or nothing.
    within: bytes
    # Each line with its first character, which is a space, `-` or `+`.
    body: Sequence[bytes]

    def lines(self, kinds: bytes) -> list[bytes]:
        return [line[1:] for line in self.body if line[0] in kinds]

    def context(self) -> tuple[int, int]:
        """How many unchanged lines come before the first change, and after the last."""
        kinds = bytes(line[0] for line in self.body)
        return len(kinds) - len(kinds.lstrip()), len(kinds) - len(kinds.rstrip())

    def inverse(self) -> "Hunk":
        swap = bytes.maketrans(b"+-", b"-+")
        return Hunk(self.new_line, self.line, self.within, [line[:1].translate(swap) + line[1:] for line in self.body])

    def narrowings(self) -> Iterator["Hunk"]:
        """The hunk, and then the same with less and less context, down to one line on each side."""
        hunk = self
        yield hunk
        while max(context := hunk.context()) > 1:
            surplus = max(1, max(context) - _USUAL_CONTEXT)
            if context[0] >= context[1]:
                hunk = hunk._replace(line=hunk.line + surplus, body=hunk.body[surplus:])
            else:
                hunk = hunk._replace(body=hunk.body[:-surplus])
            yield hunk


class Section:
    """What a patch does to one file. A path is empty where the file does not exist."""

    def __init__(self) -> None:
        # The patch's text since the last hunk of the section before, and that of this section's hunks.
        self.header: list[bytes] = []
        self.source: list[bytes] = []
        self.hunks: list[Hunk] = []
        self.old_path = self.new_path = ""
        # The start of the file's hash before the patch and after it, if the patch gives them.
        self.blobs: tuple[bytes, ...] = ()
        # The definitions whose first line the hunks so far have changed.
        self.redefined: set[bytes] = set()


def split(content: bytes) -> list[bytes]:
    """Lines as git sees them. `splitlines` would also break at a lone carriage return."""
    return re.findall(rb"[^\n]*\n|[^\n]+", content)


def parse(patch: bytes) -> list[Section]:
    """The sections of a patch that git can read."""
    sections, lines = [Section()], split(patch)[::-1]
    while lines:
        line, section = lines.pop(), sections[-1]
        if (header := _HEADER.match(line)) and (section.old_path or section.new_path):
            section.source.append(line)
            section.hunks.append(_read_hunk(header, lines, section))
            continue
        if section.hunks or line.startswith(b"diff --git "):
            sections.append(section := Section())
        section.header.append(line)
        if found := re.match(rb"index (\w+)\.\.(\w+)", line):
            section.blobs = found.groups()
        if found := re.match(rb"(---|\+\+\+|(?:rename|copy) (?:from|to)) (.*)", line):
            path = _path(found[2], has_prefix=len(found[1]) == 3)
            setattr(section, "old_path" if found[1].endswith((b"---", b"from")) else "new_path", path)
    return sections


def placed(sections: Sequence[Section], read: Reader, *, reverse: bool) -> tuple[bytes, bool]:
    """A patch that git can apply in one way only, and whether the context of any hunk has drifted."""
    files: dict[str, list[bytes]] = {}
    texts, has_drifted = [], False
    for section in reversed(sections) if reverse else sections:
        old, new = (section.new_path, section.old_path) if reverse else (section.old_path, section.new_path)
        # A diff of `name.orig` against `name` changes the one of them that exists.
        path = old if old in files or not old or read(old) is not None else new
        lines = files.get(path, read(path) if path else [])
        body = section.source
        # Git itself judges a file that is missing, and a submodule.
        if lines is not None:
            hunks = [hunk.inverse() if reverse else hunk for hunk in section.hunks]
            # The very file that the patch was made from needs no guide, and may have had other rules for the names.
            if section.blobs and objects.name_of("blob", b"".join(lines)).encode().startswith(section.blobs[reverse]):
                hunks = [hunk._replace(within=b"") for hunk in hunks]
            files[new], drifted = _patched(path, lines, hunks)
            has_drifted |= drifted
            if hunks:
                body = _whole_file(files[new], lines) if reverse else _whole_file(lines, files[new])
        texts.append(b"".join(section.header + body))
    return b"".join(reversed(texts) if reverse else texts), has_drifted


def look_merged(sections: Sequence[Section], read: Reader) -> bool:
    """Whether the files have at least half of the lines that the patch adds, and lack half of those that it removes."""
    added: list[bool] = []
    removed: list[bool] = []
    for section in sections:
        present = _telling(read(section.old_path or section.new_path) or [])
        for hunk in section.hunks:
            old, new = _telling(hunk.lines(b" -")), _telling(hunk.lines(b" +"))
            added += [line in present for line in new - old]
            # A file that is gone has more likely been renamed than patched.
            removed += [bool(present) and line not in present for line in old - new]
    if not added:
        return bool(removed) and all(removed)
    return all(2 * sum(done) >= len(done) for done in (added, removed))


def _read_hunk(header: re.Match[bytes], lines: list[bytes], section: Section) -> Hunk:
    """Take a hunk from the end of `lines`, which holds the rest of the patch backwards."""
    line, old, new_line, new = (int(number or 1) for number in header.groups()[:4])
    body: list[bytes] = []
    while lines and (old > 0 or new > 0 or lines[-1].startswith(b"\\")):
        section.source.append(row := lines.pop())
        if row.startswith(b"\\"):  # This says that the line before it has no line break.
            body[-1:] = [last.removesuffix(b"\n") for last in body[-1:]]
        else:
            # An editor may have taken the space from an empty line of context.
            body.append(row := b" \n" if row == b"\n" else row)
            old, new = old - (row[0] in b" -"), new - (row[0] in b" +")
    hunk = Hunk(line, new_line, _defined(header[5]), body)
    # The header is no guide if the hunk starts a definition of its own, or if the patch renames the one that it names.
    is_no_guide = hunk.within in section.redefined or any(_defined(row[1:]) for row in body[: hunk.context()[0] + 1])
    section.redefined.update(map(_defined, hunk.lines(b"-")))
    return hunk._replace(within=b"") if is_no_guide else hunk


def _patched(path: str, file: list[bytes], hunks: Sequence[Hunk]) -> tuple[list[bytes], bool]:
    """The file's new lines, and whether any hunk's context has drifted."""
    # Each line's text without its indentation, and where the file has it. Searches start from their rarest lines.
    positions: Positions = defaultdict(list)
    for number, line in enumerate(file):
        positions[line.strip()].append(number)
    fits = [_best_fit(path, hunk, file, positions) for hunk in hunks]
    doubts = [_other_places(hunk, *fit, file, positions) for hunk, fit in zip(hunks, fits, strict=True)]
    # A hunk with several possible places goes at its own line, or as far from it as a hunk that has only one.
    offsets = {0} | {starts[0] + 1 - fit.line for (fit, starts), doubt in zip(fits, doubts, strict=True) if not doubt}
    changes = []
    for hunk, (fit, starts), doubt in zip(hunks, fits, doubts, strict=True):
        chosen = [start for start in starts if start + 1 - fit.line in offsets] if doubt else starts
        if len(chosen) != 1:
            where = ", ".join(str(start + 1) for start in sorted([starts[0], *doubt])[:6])
            raise MisfitError(f"its hunk for {path}:{hunk.line} has moved, and could be meant for lines {where}")
        changes.append((chosen[0], fit, hunk))
    result, done, has_drifted = [], 0, False
    for start, fit, hunk in sorted(changes):
        (before, after), end = fit.context(), start + len(fit.lines(b" -"))
        if start + before < done:
            raise MisfitError(f"its hunk for {path}:{hunk.line} fits only where another one does")
        result += file[done : start + before] + fit.lines(b" +")[before : len(fit.lines(b" +")) - after]
        done = end - after
        # A hunk with no context on one side was made at the start or the end of the file.
        has_drifted |= fit != hunk or (not before and start > 0) or (not after and end < len(file))
    return result + file[done:], has_drifted


def _best_fit(path: str, hunk: Hunk, file: list[bytes], positions: Positions) -> tuple[Hunk, list[int]]:
    """The hunk with the most context that fits in its own function, and the index of each line where it does."""

    def occurrences(lines: list[bytes]) -> list[int]:
        if not lines:
            return [] if file else [0]
        rarest = min(range(len(lines)), key=lambda number: len(positions[lines[number].strip()]))
        starts = (at - rarest for at in positions[lines[rarest].strip()] if at >= rarest)
        return [start for start in starts if file[start : start + len(lines)] == lines]

    elsewhere = False
    for fit in hunk.narrowings():
        old, new = fit.lines(b" -"), fit.lines(b" +")
        # Lines that a hunk has added may repeat its context, and must not be taken for a place to add them again.
        merged = occurrences(new) if len(new) > len(old) else []
        found = [at for at in occurrences(old) if not any(0 <= at - start <= len(new) - len(old) for start in merged)]
        if starts := [start for start in found if _is_within(hunk.within, file, start)]:
            return fit, starts
        elsewhere |= bool(found)
    where = f"fits only outside {os.fsdecode(hunk.within)}" if elsewhere else "fits nowhere"
    raise MisfitError(f"its hunk for {path}:{hunk.line} {where}")


def _other_places(
    hunk: Hunk, fit: Hunk, starts: Sequence[int], file: Sequence[bytes], positions: Positions
) -> list[int]:
    """Where else than at `starts[0]` the file has the hunk's code, or code much like it before or after the change."""
    if len(starts) > 1 or starts[0] + 1 == fit.line:
        return list(starts[1:])
    taken = range(starts[0], starts[0] + len(fit.lines(b" -")))
    for form in (hunk.lines(b" -"), hunk.lines(b" +")):
        wanted = sorted(_telling(form), key=lambda line: len(positions[line]))
        needed = math.ceil(_LOOKALIKE_SHARE * len(wanted))
        # Code that has `needed` of these lines has at least one of the rarest few.
        for at in sorted(
            at for line in wanted[: len(wanted) - needed + 1] for at in positions[line] if at not in taken
        ):
            around = range(max(0, at - len(form) + 1), min(len(file), at + len(form)))
            shared = {file[number].strip() for number in around if number not in taken}.intersection(wanted)
            if len(shared) >= needed and _is_within(hunk.within, file, at):
                return [at]
    return []


def _is_within(name: bytes, file: Sequence[bytes], start: int) -> bool:
    """Whether the last definition at or above a line is that of `name`. Any place will do if there is no name."""
    for number in range(min(start, len(file) - 1), -1, -1) if name else ():
        if _defined(file[number].lstrip()) == name:
            return True
        if number < start and _defined(file[number]):
            break
    return not name


def _defined(line: bytes) -> bytes:
    return found[1] or found[2] if (found := _DEFINITION.match(line)) else b""


def _telling(lines: Sequence[bytes]) -> set[bytes]:
    """Blank lines and lone brackets are in every file, and so prove nothing."""
    return {line.strip() for line in lines if re.search(rb"\w", line)}


def _whole_file(old: Sequence[bytes], new: Sequence[bytes]) -> list[bytes]:
    header = f"@@ -{min(len(old), 1)},{len(old)} +{min(len(new), 1)},{len(new)} @@\n".encode()
    rows = [b"-" + line for line in old] + [b"+" + line for line in new]
    return [header, *(row if row.endswith(b"\n") else row + b"\n\\ No newline at end of file\n" for row in rows)]


def _path(written: bytes, *, has_prefix: bool) -> str:
    """A file's name without its `a/`, or nothing for a file that does not exist."""
    name = written.partition(b"\t")[0].rstrip(b"\r")
    if name.startswith(b'"'):
        name = codecs.decode(name[1:-1], "unicode_escape", "replace").encode("latin-1", "replace")
    if name == b"/dev/null":
        return ""
    return os.fsdecode((name.partition(b"/")[2] or name) if has_prefix else name).replace("\0", "")
