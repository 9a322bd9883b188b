"""A real bash, as a user has it."""

import os
import signal
import subprocess
from typing import NamedTuple


class Shell(NamedTuple):
    cwd: os.PathLike
    env: dict

    def start(self, script, *arguments, **variables):
        """Run `script` as a terminal would: in a process group of its own, and able to hear Ctrl-C."""
        return subprocess.Popen(
            ["bash", "--norc", "-c", script, "bash", *map(str, arguments)],
            cwd=self.cwd,
            env=self.env | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def run(self, script, *arguments, **variables):
        return finish(self.start(script, *arguments, **variables))

    def out(self, script, *arguments, **variables):
        done = self.run(script, *arguments, **variables)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.removesuffix("\n")

    def at(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        return self._replace(cwd=folder)

    def with_programs(self, folder):
        return self._replace(env=self.env | {"PATH": f"{folder}:{self.env['PATH']}"})


def finish(process):
    stdout, stderr = process.communicate(timeout=900)
    assert "Traceback" not in stderr, stderr
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)
