"""The command line."""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from gpuforge.base import console, receipts
from gpuforge.errors import UsageError
from ptx_fuel import contract
from ptx_fuel.compiling import outputs, sources, tig, toolchain
from ptx_fuel.compiling.sources import Settings, Sources

_EXAMPLE = Path(__file__).parent / "example"
_EXAMPLE_NAMES = ("closest_point", "linear_scan")


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="ptx-fuel", description="Meter CUDA kernels: exact fuel, a signature, a limit.")
    commands = top.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, action: Callable[..., int | None], profile: str, text: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=text, description=text)
        sub.set_defaults(action=action)
        sub.add_argument("--profile", choices=contract.PROFILES, default=profile, help=f"prices (default: {profile})")
        sub.add_argument("--arch", type=_arch, metavar="SM", help="such as sm_90 (default: 70, or nvcc's oldest)")
        sub.add_argument("--nvcc", metavar="PATH", help="your own nvcc (default: the pinned one)")
        sub.add_argument("--ptxas", metavar="PATH", help="your own ptxas (default: the one beside nvcc)")
        sub.add_argument("--json", action="store_true", help="print one JSON object")
        return sub

    build = command("build", _build, "tig", "compile and meter an algorithm in TIG's tree")
    build.add_argument("algorithm", metavar="ALGORITHM", help="its folder's name")
    build.add_argument("--challenge", metavar="NAME", help="its challenge (default: $CHALLENGE)")
    build.add_argument(
        "--extra-cu-files",
        action="extend",
        nargs="*",
        default=[],
        type=Path,
        metavar="FILE",
        help="more sources, also metered",
    )
    build.add_argument("--root", type=Path, default=Path(), metavar="DIR", help="TIG's tree (default: .)")
    build.add_argument("-o", "--output", type=Path, metavar="OUT", help="where to write (default: in the tree)")
    _add_stack(build, None)

    meter = command("meter", _meter, "weighted", "meter a CUDA or PTX file")
    _add_input(meter)
    meter.add_argument("-o", "--output", type=Path, required=True, metavar="OUT", help="the PTX file to write")
    _add_skip(meter)
    _add_stack(meter, None)

    report = command("report", _report, "weighted", "show what each function, loop and source line costs")
    _add_input(report)
    report.add_argument("--html", nargs="?", const="-", metavar="FILE", help="write one page (default: to stdout)")

    run = command("run", _run, "weighted", "launch a kernel under a limit, on a GPU")
    _add_input(run)
    run.add_argument("kernel", metavar="KERNEL", help="its name")
    run.add_argument(
        "arguments", nargs="*", metavar="ARG", help="a number, zeros:BYTES or file:PATH, for each parameter"
    )
    run.add_argument("--grid", type=_shape, default=[1], metavar="X[,Y,Z]", help="blocks (default: 1)")
    run.add_argument("--block", type=_shape, default=[1], metavar="X[,Y,Z]", help="threads in a block (default: 1)")
    run.add_argument("--shared", type=_number, default=0, metavar="BYTES", help="dynamic shared memory (default: 0)")
    run.add_argument("--limit", type=_number, default=2**64 - 1, metavar="FUEL", help="the limit (default: none)")
    run.add_argument("--seed", type=_number, default=0, help="the signature's first value (default: 0)")
    _add_skip(run)
    _add_stack(run, 4096)

    bench = command("bench", _bench, "weighted", "time the bundled kernels with and without the meter, on a GPU")
    bench.add_argument("--baseline", type=Path, metavar="FILE", help="another metering of workloads.cu, to time too")
    bench.add_argument("--further", action="store_true", help="also time twelve kernels of other shapes")

    command("example", _example, "tig", "build a bundled tree like TIG's, into build/ptx_fuel")
    return top


def main(argv: Sequence[str] | None = None) -> int:
    options = parser().parse_args(argv)
    return console.guard(lambda: options.action(options))


def _add_input(sub: argparse.ArgumentParser) -> None:
    sub.add_argument("input", type=Path, metavar="IN", help="a .cu or .ptx file")
    sub.add_argument("-I", "--include", action="append", default=[], type=Path, metavar="DIR", help="a header folder")
    sub.add_argument("-D", "--define", action="append", default=[], metavar="NAME[=VALUE]", help="a macro")
    sub.add_argument("--no-fast-math", action="store_true", help="compile without TIG's --use_fast_math")


def _add_skip(sub: argparse.ArgumentParser) -> None:
    sub.add_argument("--skip", action="extend", nargs="+", default=[], metavar="NAME", help="functions not to meter")


def _add_stack(sub: argparse.ArgumentParser, default: int | None) -> None:
    text = f"stop recursion that takes more stack than this (default: {default or 'no check'})"
    sub.add_argument("--stack", type=_number, default=default, metavar="BYTES", help=text)


def _arch(word: str) -> str:
    arch = word.lower().removeprefix("sm_").removeprefix("compute_")
    if not (arch.isascii() and arch.rstrip("af").isdigit()):
        raise argparse.ArgumentTypeError(f"{word!r} is not an architecture such as sm_90")
    return arch


def _number(word: str) -> int:
    digits, _, zeros = word.lower().partition("e")
    try:
        number = int(digits) * 10 ** min(int(zeros), 20) if digits.isdigit() and zeros.isdigit() else int(word, 0)
    except ValueError:
        number = -1
    if not 0 <= number < 1 << 64:
        raise argparse.ArgumentTypeError(f"{word!r} is not a whole number from 0 to 2^64 - 1")
    return number


def _shape(word: str) -> list[int]:
    shape = [_number(part) for part in word.split(",")]
    if len(shape) > 3 or not all(0 < size < 1 << 31 for size in shape):
        raise argparse.ArgumentTypeError(f"{word!r} is not one to three sizes, such as 16,16")
    return shape


def _input(options: argparse.Namespace) -> Sources:
    return sources.single(options.input, options.include, options.define, not options.no_fast_math)


def _build(options: argparse.Namespace) -> None:
    challenge = options.challenge or os.environ.get("CHALLENGE")
    if not challenge:
        raise UsageError("no challenge is named", "give --challenge, or set CHALLENGE")
    found = tig.sources(options.root, challenge, options.algorithm, options.extra_cu_files)
    output = options.output or tig.output(options.root, challenge, options.algorithm)
    arguments = ["build", options.algorithm, f"--challenge={challenge}"]
    arguments += [f"--root={receipts.relative(options.root, output.parent)}"]
    arguments += [f"--extra-cu-files={receipts.relative(path, output.parent)}" for path in options.extra_cu_files]
    _produce(options, found, Settings(options.profile, options.arch, [], options.stack), output, arguments)


def _example(options: argparse.Namespace) -> None:
    found = tig.sources(_EXAMPLE, *_EXAMPLE_NAMES, [])
    output = tig.output(Path("build/ptx_fuel"), *_EXAMPLE_NAMES)
    challenge, algorithm = _EXAMPLE_NAMES
    arguments = ["build", algorithm, f"--challenge={challenge}", f"--root={receipts.relative(_EXAMPLE, output.parent)}"]
    _produce(options, found, Settings(options.profile, options.arch), output, arguments)


def _meter(options: argparse.Namespace) -> None:
    found, folder = _input(options), options.output.parent
    settings = Settings(options.profile, options.arch, sorted(set(options.skip)), options.stack)
    arguments = ["meter", receipts.relative(options.input, folder), *["--no-fast-math"] * options.no_fast_math]
    arguments += [f"--include={receipts.relative(path, folder)}" for path in options.include]
    arguments += [*(f"--define={macro}" for macro in options.define), *(f"--skip={name}" for name in settings.skip)]
    _produce(options, found, settings, options.output, arguments)


def _produce(
    options: argparse.Namespace, found: Sources, settings: Settings, output: Path, arguments: list[str]
) -> None:
    made = outputs.produce(found, settings, toolchain.choose(options.nvcc, options.ptxas), output, arguments)
    console.result([made["path"]], made, as_json=options.json)


def _report(options: argparse.Namespace) -> None:
    from ptx_fuel.reporting import costs, page, plain

    report = costs.of(_input(options), options.profile, options.arch, toolchain.choose(options.nvcc, options.ptxas))
    if options.html is None:
        console.result(plain.lines(report), report.to_data(), as_json=options.json)
    elif options.html == "-":
        console.result([page.html(report)], report.to_data() | {"html": page.html(report)}, as_json=options.json)
    else:
        path = page.write(report, Path(options.html))
        console.result([path], report.to_data() | {"path": path}, as_json=options.json)


def _run(options: argparse.Namespace) -> int:
    from ptx_fuel.runtime import launching

    settings = Settings(options.profile, options.arch, options.skip, options.stack)
    launch = launching.Launch(options.kernel, options.arguments, options.grid, options.block, options.shared)
    compilers = toolchain.choose(options.nvcc, options.ptxas, prefer_installed=True)
    totals = launching.run(_input(options), settings, compilers, launch, limit=options.limit, seed=options.seed)
    shown = {"fuel": totals.fuel, "signature": f"{totals.signature:#018x}", "status": totals.status}
    console.result(console.table([(name, str(value)) for name, value in shown.items()]), shown, as_json=options.json)
    return 1 if totals.error else 0


def _bench(options: argparse.Namespace) -> None:
    from ptx_fuel.bench import overhead

    compilers = toolchain.choose(options.nvcc, options.ptxas, prefer_installed=True)
    results = overhead.measure(
        Settings(options.profile, options.arch), compilers, options.baseline, further=options.further
    )
    console.result(overhead.lines(results), results, as_json=options.json)
