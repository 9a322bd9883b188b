"""Child processes. No shell is involved, so every argument arrives whole; and none outlives an interrupt."""

import os
import shlex
import signal
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT, CompletedProcess, Popen
from typing import IO, Any, Iterable, Iterator, Mapping, Optional, Sequence

from gpuforge.base import console, credentials, locks, text
from gpuforge.base.locations import StrPath
from gpuforge.base.system import interrupts, pipes
from gpuforge.errors import ChildError, MissingError

Command = Sequence[StrPath]

# Time for an interrupted child to clear up. One of our own tools gets longer, because it has children to wait for.
_GRACE_SECONDS = 5
_TOOL_GRACE_SECONDS = 60
_KILLED = -9
_TAIL_BYTES = 8 << 10
_FIX = "correct what it reports, and run again"
# The leader of a child's own process group. Its input ends only if this process dies, by `kill -9` too. It then ends
# the group, and holds our locks until that is done, so that a rerun never works beside an orphan.
_WATCHDOG = ["/bin/sh", "-c", "trap '' HUP INT TERM; echo; read _; kill -TERM 0; sleep 1; kill -KILL 0"]


def run(
    argv: Command,
    *,
    step: str,
    stdin: str = "",
    check: bool = True,
    timeout: Optional[float] = None,
    fix: str = _FIX,
    **options: Any,
) -> "CompletedProcess[str]":
    """Run a program and collect its output. If it fails and `check` is set, raise an error that shows that output.

    `step` says what the program is doing, such as "compiling k.cu". The other `options` are those of `started`.
    """
    out, err = bytearray(), bytearray()
    with started(argv, stdin=PIPE, stdout=PIPE, stderr=PIPE, **options) as child:
        assert child.stdin and child.stdout and child.stderr
        pipes.feed(child.stdin, text.encoded(stdin))
        code = pipes.drain(child, {child.stdout: out.extend, child.stderr: err.extend}, timeout)
    stdout, stderr = (text.decoded(bytes(each)).replace("\r\n", "\n").replace("\r", "\n") for each in (out, err))
    if code is None:
        raise ChildError(f"{step} did not finish in {timeout:g} s: {quoted(argv)}", fix, stdout + stderr)
    done = CompletedProcess(list(map(str, argv)), code, stdout, stderr)
    if check and code:
        raise ChildError(describe_failure(step, done), _fix(code, stderr, fix), stdout + stderr)
    return done


def stream(
    argv: Command,
    *,
    step: str,
    log: Optional[IO[bytes]] = None,
    secrets: Iterable[bytes] = (),
    timeout: Optional[float] = None,
    fix: str = _FIX,
    **options: Any,
) -> str:
    """Run a program that must succeed and may print without limit, in its own group. Return the end of its output.

    With a `log`, the output goes to it and to stderr as it comes. Without one, its end is shown in a failure. The
    `secrets` are masked either way, and the command line, which may hold them, is never shown.
    """
    mask, tail = credentials.StreamMask(secrets), bytearray()

    def take(data: bytes) -> None:
        tail.extend(data)
        del tail[:-_TAIL_BYTES]
        if log:
            console.relay(data)
            log.write(data)
            log.flush()

    with started(argv, own_group=True, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT, **options) as child:
        assert child.stdout
        code = pipes.drain(child, {child.stdout: lambda data: take(mask.feed(data))}, timeout)
    take(mask.rest())
    output = tail.decode("utf-8", "replace").strip()
    if code == 0:
        return output
    shown = f"; see its output above or in {log.name}" if log else f":\n{output}" if output else ""
    raise ChildError(f"{step} failed ({_ending(code)}){shown}", _fix(code, output, fix), output)


def call(argv: Command, **options: Any) -> int:
    """Run a program on our own stdin, stdout and stderr, and return its exit code. `options` are those of `Popen`."""
    with started(argv, grace=_TOOL_GRACE_SECONDS, **options) as child:
        return interrupts.exit_code(child.wait())


@contextmanager
def started(
    argv: Command,
    *,
    keep_locks: bool = False,
    own_group: bool = False,
    grace: float = _GRACE_SECONDS,
    umask: Optional[int] = None,
    **options: Any,
) -> "Iterator[Popen[Any]]":
    """A running `Popen` with these `options`, which is signalled when we are, and has ended when the block has.

    Two options keep a rerun from overlapping the child if we alone are killed; Windows has neither. With `keep_locks`,
    the child goes on, and our locks stay held until it ends. With `own_group`, it and all that it starts end with the
    block or with us, but it cannot read from the terminal. Only then can it be given a `umask`.
    """

    def join_group() -> None:
        os.setpgid(0, group)
        if umask is not None:
            os.umask(umask)

    def interrupt(number: int) -> None:
        deadline = threading.Timer(grace, child.kill)  # The child may ignore the signal.
        deadline.daemon = True
        deadline.start()
        if group:
            os.killpg(group, signal.SIGTERM)  # A shell's background jobs ignore SIGINT.
        else:
            child.send_signal(number)

    def end() -> None:
        if child.poll() is None and not interrupts.received():
            interrupt(signal.SIGTERM)
        child.wait()
        interrupts.children.discard(interrupt)
        for pipe in filter(None, (child.stdout, child.stderr)):
            pipe.close()

    interrupts.check()
    with ExitStack() as stack:
        group = stack.enter_context(_process_group()) if own_group and os.name == "posix" else 0
        if group:
            options["preexec_fn"] = join_group
        if keep_locks and os.name == "posix":
            options["pass_fds"] = locks.descriptors()
        with interrupts.deferred():  # An exception inside `Popen` would leave a child that nothing can signal.
            child = _spawn(argv, options)
            stack.callback(end)
            interrupts.children.add(interrupt)
        early = interrupts.received()
        if early:  # It came while the child was starting.
            interrupt(early)
        interrupts.check()
        yield child
    interrupts.check()


def with_variable(name: str, value: str) -> Iterator[int]:
    """The pids of the processes that were started with this in their environment, wherever they went. Linux only."""
    entry = os.fsencode(f"{name}={value}")
    for path in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            if entry in path.read_bytes().split(b"\0"):
                yield int(path.parent.name)


def describe_failure(step: str, done: "CompletedProcess[str]") -> str:
    output = "\n".join(part.rstrip() for part in (done.stdout, done.stderr) if part.strip())
    return f"{step} failed ({_ending(done.returncode)})\n$ {quoted(done.args)}\n{output}".rstrip()


def quoted(argv: Command) -> str:
    """The command as it would be typed in a shell."""
    return " ".join(shlex.quote(str(argument)) for argument in argv)


def _ending(code: Optional[int]) -> str:
    return "no answer" if code is None else f"exit code {code}" if code >= 0 else f"signal {-code}"


def _fix(code: Optional[int], output: str, usual: str) -> str:
    """A child that ran out of disk or memory has nothing wrong with its input."""
    if "No space left on device" in output:
        return "free some disk space and run again"
    return "it was killed, most often for lack of memory: free some and run again" if code == _KILLED else usual


def _spawn(argv: Command, options: Mapping[str, Any]) -> "Popen[Any]":
    try:
        return Popen([os.fspath(argument) for argument in argv], **options)
    except (FileNotFoundError, PermissionError) as error:
        if os.fspath(error.filename or argv[0]) != os.fspath(argv[0]):
            raise  # The working directory is at fault, not the program.
        raise MissingError(f"cannot run {argv[0]}: {error.strerror}", "install it, or check its path") from None


@contextmanager
def _process_group() -> Iterator[int]:
    held = locks.descriptors()
    with Popen(_WATCHDOG, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, pass_fds=held, preexec_fn=os.setpgrp) as watchdog:
        try:
            assert watchdog.stdout
            watchdog.stdout.read(1)  # From here on it survives the signals that the group is sent.
            yield watchdog.pid
        finally:
            os.killpg(watchdog.pid, signal.SIGKILL)
