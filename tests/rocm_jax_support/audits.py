"""Running `audit` in this process, which takes a hundredth of the time that starting one does."""

import io
from contextlib import redirect_stderr, redirect_stdout

from rocm_jax import cli
from rocm_jax_support.sites import Outcome


def audit(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        code = cli.main(["audit", *map(str, arguments)])
    return Outcome(code, out.getvalue(), err.getvalue())


def report(*arguments):
    """What it says of the first package."""
    return audit(*arguments, "--json").json["wheels"][0]
