"""From the collector's records, and the service's notes on each module, to counts for each kernel and source line."""

from __future__ import annotations

import json
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpuforge.base import console, digests
from ptx_fuel import instrument
from ptx_fuel.collector.records import Kind, Record
from ptx_fuel.coverage import reaching
from ptx_fuel.data import merging
from ptx_fuel.data.runfile import RETRIES, Context, Function, Kernel, Line, SassCount, SourceFile, Unmetered
from ptx_fuel.loading import built, sources

BINARY = "it was loaded as machine code with no PTX, as the kernels of libraries are"


class Tally:
    """What is known of the modules of one run. Records from any of its processes may refer to them."""

    def __init__(self, folder: Path) -> None:
        self.facts: dict[str, set[str]] = defaultdict(set)
        self._without_lines: set[str] = set()
        self._changed_sources: set[str] = set()
        self._folder, self._notes_read = folder, 0
        self._maps: dict[str, dict[str, Any]] = {}
        self._refusals: dict[str, str] = {}
        self._programs: set[str] = set()  # These are the executables and shared libraries of all processes.
        self._texts: dict[object, str | None] = {}

    def learn(self, records: Sequence[Record]) -> None:
        """Take the maps and facts in these records, and in what the service has noted since the last call."""
        with suppress(FileNotFoundError), (self._folder / "modules").open("rb") as notes:
            notes.seek(self._notes_read)
            for line in (line for line in notes if line.endswith(b"\n")):
                self._notes_read += len(line)
                found = json.loads(line)
                self._maps |= {each["layout"]["tag"]: each for each in found.get("maps", [])}
                if "refused" in found:
                    self._refusals |= dict.fromkeys(found["kernels"], found["refused"])
                if "compiler" in found:
                    self.facts["compiler"].add(found["compiler"])
        for record in records:
            if record.kind == Kind.MAP and record.tag not in self._maps and any(record.data):
                self._maps[record.tag] = instrument.read_map(record.data)
            elif record.kind == Kind.FACT:
                name, _, value = record.text.partition("=")
                (self._programs if name == "code" else self.facts[name]).add(value)

    def context(self, name: str, records: Sequence[Record], *, lines: bool) -> Context:
        """Sums one process's records."""
        if not records:
            return Context(name)
        self.learn(records)
        problems = [each.text for each in records if each.kind == Kind.PROBLEM]
        if unread := sorted({each.text for each in records if each.unread}):
            problems.append(f"some fuel of {console.listed(unread)} was never read")
        sass = [_sass(each) for each in records if each.kind == Kind.SASS]
        copied = sum(each.threads for each in records if each.kind == Kind.COPIES)
        parts = [Context(name, problems=problems, sass=sass, copied=copied)]
        # A process has records of its own for each of its contexts, which `exec` takes together.
        for module in merging.grouped((each for each in records if each.kind <= Kind.COUNTERS), lambda each: each.tag):
            launched = [each for each in module if each.kind == Kind.KERNEL and (each.launches or each.timed_out)]
            described = self._maps.get(module[0].tag, {})
            if "layout" in described:
                readings = [each.data for each in module if each.kind == Kind.COUNTERS]
                parts += self._metered(described, launched, readings, lines=lines)
            else:
                parts.append(Context(name, unmetered=[self._unmetered(described, each) for each in launched]))
        return merging.total(name, parts)

    def all_lines(self) -> Context:
        """Every line that the processes had, with no counts, so that a module that never ran is reported too."""
        modules = [each for each in self._maps.values() if "layout" in each]
        for path in sorted(self._programs):
            for maps in built.in_program(path):
                if all(each["layout"]["tag"] not in self._maps for each in maps):
                    modules += maps
        return Context("", files=[file for each in modules for file in self._files(each, _counts(each, b""), False)])

    def warn(self) -> None:
        """Says once which lines or sources have been left out since the last call."""
        if self._without_lines:
            fix = "for CUDA C++, build with -lineinfo or PTX_FUEL_LINES=1"
            console.warn(f"there are no line counts for {console.listed(sorted(self._without_lines))}; {fix}")
        for name in sorted(self._changed_sources):
            console.warn(f"{name} has changed since it was compiled, so its text is left out")
        self._without_lines, self._changed_sources = set(), set()

    def _unmetered(self, described: Mapping[str, Any], record: Record) -> Unmetered:
        reason = described.get("refused") or self._refusals.get(record.text, BINARY)
        return Unmetered(record.text, record.launches, reason, record.threads, bool(record.timed_out))

    def _metered(
        self, described: Mapping[str, Any], launched: Sequence[Record], readings: Sequence[bytes], *, lines: bool
    ) -> Iterator[Context]:
        profile, kernels = described["profile"], described["layout"]["kernels"]
        timed = {each.text for each in launched if each.timed}
        varies = {name: _why_it_varies(each, is_timed=name in timed) for name, each in kernels.items()}
        for each in launched:
            late, is_read = bool(each.timed_out), not each.unread
            kernel = Kernel(each.text, each.launches, 0, profile, late, varies[each.text], is_read, each.threads, late)
            yield Context("", [kernel])
        moved = set()
        for counts in (_counts(described, data) for data in readings):
            # A function that other modules of a device link call has fuel of its own, and no launches.
            spent = [
                Kernel(name, 0, fuel, profile, stop, varies[name]) for name, (fuel, stop) in counts.kernels.items()
            ]
            spent = [each for each in spent if each.fuel or each.stopped]
            moved |= {each.name for each in spent}
            is_varying = any(each.varies for each in spent)
            files = self._files(described, counts, is_varying)
            yield Context("", spent, files=reaching.judged(files, [each.name for each in spent]) if lines else [])
        idle = {each.text for each in launched if each.launches and not each.unread} - moved
        yield Context("", problems=[f"{name} was launched, but its counters did not move" for name in sorted(idle)])
        if lines and launched and not described["layout"]["files"]:
            self._without_lines.update(each.text for each in launched)

    def _files(self, described: Mapping[str, Any], counts: instrument.Counts, varies: bool) -> Iterator[SourceFile]:
        layout, lines = described["layout"], defaultdict[str, list[Line]](list)
        for (path, number), counted in sorted(counts.lines.items()):
            if number:  # Instructions to which the compiler gave no line count only in the kernel's total.
                lines[path].append(Line(number, *counted, *counts.accesses[path, number]))
        places = {
            name: each["place"] for name, each in layout["kernels"].items() if each["kernel"] and each.get("place")
        }
        for path, found in lines.items():
            functions = [
                Function(name, at) for name, (file, at) in places.items() if layout["files"].get(str(file)) == path
            ]
            yield SourceFile(*self._source(described, path), found, varies, functions)

    def _source(self, described: Mapping[str, Any], path: str) -> tuple[str, str | None]:
        """Counts are never shown beside another text than the one that was compiled."""
        if "sources" in described:
            name, key = described["sources"][path]
            if key not in self._texts:
                self._texts[key] = json.loads((self._folder / key).read_bytes()) if key else None
        else:
            name, key = os.path.normpath(path), (path, described.get("hashes", {}).get(path))
            if key not in self._texts:
                text = sources.read(path)
                self._texts[key] = text if text is not None and key[1] in (None, digests.of_content(path)) else None
        if self._texts[key] is None and os.path.isfile(name):
            self._changed_sources.add(name)
        return name, self._texts[key]


def _why_it_varies(kernel: Mapping[str, Any], *, is_timed: bool) -> str | None:
    if kernel["varies"]:
        return "it has a loop that waits on another thread"
    if is_timed:
        return "a benchmark launched it, as often as time allowed"
    return RETRIES if kernel.get("retries") else None


def _sass(record: Record) -> SassCount:
    counts, folder, file, *_ = record.data.decode(errors="replace").split("\0")
    instructions, sectors, ideal, line, name = counts.split(" ", 4)
    path = os.path.normpath(os.path.join(folder, file)) if file else ""
    return SassCount(name, int(instructions), int(sectors), int(ideal), path, int(line))


def _counts(described: Mapping[str, Any], data: bytes) -> instrument.Counts:
    """The collector has added all shards into the first, and left the others out."""
    return instrument.read_counters(described["layout"], data.ljust(described["layout"]["size"], b"\0"))
