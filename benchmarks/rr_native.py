"""rr-native on the stand-in checkout, beside a plain serial run of the same commands."""

import argparse
import os
import resource
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks.measuring import SCRIPTS, Ratio, command, medians, report, seconds
from gpuforge.base import console
from rr_native import manifest, standin
from rr_native_support import serial
from rr_native_support.sites import Site, replace

# The stand-in's arenas are sparse files, so the large capture needs no disk space. A build reads one frame of it.
LARGE_ARENA_BYTES = 96 << 20
LARGE_FRAME_BYTES = 2 * LARGE_ARENA_BYTES * len(manifest.NATIVE_STAGES)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="builds of each kind (default: %(default)s)")
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory(prefix="rr_native-") as scratch:
        os.environ["GPUFORGE_CACHE"] = str(Path(scratch, "cache"))
        site = Site.create(Path(scratch, "site"))
        ratios = [*_beside_a_serial_run(site, Path(scratch), rounds), *_up_to_date(site, Path(scratch))]
    console.note(f"{len(os.sched_getaffinity(0))} cores, load {os.getloadavg()[0]:.1f}")
    report(ratios)


def _beside_a_serial_run(site: Site, scratch: Path, rounds: int) -> list[Ratio]:
    build = command(SCRIPTS / "rr-native", *site.words())
    build()  # installs the toolchain and the scripts' environment
    plain = site.copy(scratch / "plain")
    idle_shares = []

    def full() -> None:
        site.make_cold()
        before = _cpu_seconds()
        available = seconds(build) * len(os.sched_getaffinity(0))
        idle_shares.append(1 - (_cpu_seconds() - before) / available)

    def after_editing(name: str) -> Callable[[], object]:
        return lambda: (replace(site.sources / name, "shade()", "shade() * 1.5"), build())

    actions: dict[str, Callable[[], object]] = {
        "serial": lambda: serial.build(plain.d4r, plain.capture, plain.model, plain.root / "work"),
        "full": full,
        "none": build,
        "dec0": after_editing("dec0_m.comp"),
        "swin": after_editing("swin_m.comp"),
    }
    times = medians(actions, rounds)
    return [
        Ratio("no change / serial run", times["none"], times["serial"], 1 / 20),
        Ratio("dec0_m.comp changed (1 stage) / serial run", times["dec0"], times["serial"], 1 / 5),
        Ratio("swin_m.comp changed (9 stages) / serial run", times["swin"], times["serial"], 1 / 5),
        Ratio("full build / serial run", times["full"], times["serial"]),
        Ratio("full build: idle core time / all core time", statistics.median(idle_shares), 1, 0.15, unit=""),
    ]


def _up_to_date(site: Site, scratch: Path) -> list[Ratio]:
    large = site.copy(scratch / "large")
    large.capture = scratch / "large-capture"
    standin.write_capture(large.capture, LARGE_ARENA_BYTES)
    actions = {
        "python": command(SCRIPTS / "python", "-c", "pass"),
        "small": command(SCRIPTS / "rr-native", *site.words()),
        "large": command(SCRIPTS / "rr-native", *large.words()),
    }
    actions["large"]()
    times = medians(actions, rounds=21)
    return [
        Ratio("no change / python -c pass", times["small"], times["python"], 6),
        Ratio(
            f"no change, {LARGE_FRAME_BYTES / 1e9:.1f} GB frame / small capture", times["large"], times["small"], 1.5
        ),
    ]


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    main()
