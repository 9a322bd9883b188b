"""Bazel's options: which of them can change a wheel, and how they get through build.py whole."""

import re
from typing import List, Optional, Sequence

from gpuforge.errors import UsageError
from rocm_jax import credentials

CACHE_SCHEMES = ["http", "https", "grpc", "grpcs", "unix"]
EXECUTOR_SCHEMES = ["grpc", "grpcs", "unix"]

# These say where and how fast the work is done, and not what comes of it.
_EXECUTION_OPTION = (
    r"--(no)?(experimental_)?(remote_(?!default_)|bes_|tls_|google_|credential_helper|disk_cache|repository_cache"
    r"|spawn_strategy|jobs\b|local_\w*resources|color\b|curses\b)"
)


def remote_options(cache: Optional[str], executor: Optional[str]) -> List[str]:
    options = [f"--remote_cache={cache}"] if cache else []
    if executor:  # JAX's .bazelrc makes every action local, which would leave the executor idle
        options += [f"--remote_executor={executor}", "--spawn_strategy=remote,local"]
    return options


def affects_wheels(option: str) -> bool:
    return not re.match(_EXECUTION_OPTION, option)


def checked_url(flag: str, url: str, schemes: Sequence[str]) -> str:
    """As for Bazel, a URL with no scheme means grpcs."""
    scheme, separator, rest = url.partition("://")
    if not separator and "@" in url:
        raise UsageError(f"{flag} has credentials and no scheme", "start it with " + _alternatives(schemes))
    if (separator and scheme not in schemes) or not re.fullmatch(r"\S*[^\s@]", rest if separator else url):
        raise UsageError(
            f"Bazel cannot use {flag} {credentials.masked(url)!r}", "give a URL with " + _alternatives(schemes)
        )
    return url


def checked_option(option: str) -> str:
    shown = credentials.masked(option)
    if not option.startswith("-") or "\n" in option:
        raise UsageError(f"{shown!r} is not one Bazel option", "write each like --bazel-option=--jobs=8")
    if "HERMETIC_PYTHON_VERSION=" in option:
        raise UsageError(f"{shown} would build every wheel for one Python", "use --python-versions")
    return option


def checked_path(what: str, path: str) -> str:
    """build.py uses these paths as they are, and also puts them in double quotes in a shell command."""
    if re.search(r'["$`\\\n]', path):
        raise UsageError(
            f"JAX's build.py would let a shell read the path of {what}, {path}",
            'use a path without ", $, ` or a backslash',
        )
    return path


def quoted(option: str) -> str:
    """One word both to a shell, which build.py joins its options for, and to the parser of an rc file."""
    if re.fullmatch(r"[\w@%+=:,./-]+", option):
        return option
    return '"' + re.sub(r'(["$`\\])', r"\\\1", option) + '"'


def rc_file(options: List[str]) -> str:
    return "".join(f"build {quoted(option)}\n" for option in options)


def _alternatives(schemes: Sequence[str]) -> str:
    return ", ".join(scheme + ":" for scheme in schemes)
