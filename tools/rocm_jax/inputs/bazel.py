"""Bazel's options: which can change a wheel, which may be shown, and how they get through build.py whole."""

import os
import re
from typing import Iterable, List, Optional, Sequence, Set

from gpuforge.base import credentials, text
from gpuforge.errors import Problems, UsageError

# The name under which the private options stand in their rc file.
PRIVATE_CONFIG = "rocm_jax_private"

_SCHEMES = {"cache": ["http", "https", "grpc", "grpcs", "unix"], "executor": ["grpc", "grpcs", "unix"]}

# These say where and how fast the work is done, and not what comes of it.
_EXECUTION_OPTION = (
    r"--(no)?(experimental_)?(remote_(?!default_)|bes_|tls_|google_|credential_helper|disk_cache|repository_cache"
    r"|spawn_strategy|jobs\b|local_\w*resources|color\b|curses\b|output_base|output_user_root|host_jvm_args)"
)
# No list of names can find every secret, so this lists the options that hold none. Any other value is private.
_SETTING = r"(=([0-9]{1,3}|true|false|yes|no|auto))?"
_PUBLIC_OPTIONS = (
    r"--?[\w@/:.+-]+" + _SETTING,
    r"--(\w+_env=|define=|\w*opt=-D)\w+" + _SETTING,
    r"--(host_)?(c|cxx|conly|link)opt=(?!.*-D)-.*",
    r"--(remote_cache|remote_executor|bes_backend)=(unix:.*|(\w+://)?[\w.-]+(:[0-9]+)?/?)",
    r"--(config|compilation_mode|cpu|features|platforms|strip|\w*strategy|local_\w*resources)=.*",
    r"--(override_repository|override_module|disk_cache|repository_cache)=.*",
)
# The part of an option that names it, and its value. Some values start with a name of their own.
_NAME_AND_VALUE = r"(?s)(--(?:\w+_env|\w+_header|define|\w*opt)=[^=]*=|-[^=\s]*=|)(.*)"
# Masking each use of a shorter value, such as `clang`, would garble the log. It is masked where it follows its name.
_SHORTEST_MASKED_ALONE = 8


def options(cache: Optional[str], executor: Optional[str], given: Sequence[str], problems: Problems) -> List[str]:
    """Those that --remote-cache, --remote-executor and each --bazel-option stand for, if they are sound."""
    found = []
    for service, url in (("cache", cache or ""), ("executor", executor or "")):
        scheme, separator, rest = url.partition("://")  # As for Bazel, a URL with no scheme means grpcs.
        fix = f"give a URL with one of the schemes {', '.join(_SCHEMES[service])}"
        if not separator and "@" in url:
            problems.add(UsageError(f"--remote-{service} has credentials and no scheme", fix))
        elif re.fullmatch(r"\S*[^\s@]", rest if separator else url) and (not separator or scheme in _SCHEMES[service]):
            found.append(f"--remote_{service}={url}")
        elif url:
            problems.add(UsageError(f"Bazel cannot use --remote-{service} with that URL", fix))
    if executor:  # JAX's .bazelrc makes every action local, which would leave the executor idle.
        found.append("--spawn_strategy=remote,local")
    for each in given:
        if not each.startswith("-") or "\n" in each:
            problems.add(
                UsageError(f"{masked(each)!r} is not one Bazel option", "write it like --bazel-option=--jobs=8")
            )
        elif "HERMETIC_PYTHON_VERSION=" in each:
            problems.add(UsageError(f"{masked(each)} would build every wheel for one Python", "use --python-versions"))
        else:
            found.append(each)
    return found


def deciding(options: Iterable[str]) -> List[str]:
    """The options as they go into a key. A new password in a URL cannot change a wheel."""
    return [credentials.masked(option) for option in options if affects_wheels(option)]


def affects_wheels(option: str) -> bool:
    return not re.match(_EXECUTION_OPTION, option)


def is_public(option: str) -> bool:
    return any(re.fullmatch(pattern, option) for pattern in _PUBLIC_OPTIONS) and credentials.masked(option) == option


def masked(option: str) -> str:
    return option if is_public(option) else re.sub(_NAME_AND_VALUE, r"\1", option, count=1) + "***"


def recorded(options: Iterable[str]) -> List[str]:
    """The options for a receipt. A private variable keeps its name, so a rebuild takes it from the environment."""
    named = (option if is_public(option) else re.sub(r"^(--\w+_env=\w+)=.*", r"\1", option) for option in options)
    return [option for option in named if is_public(option) and affects_wheels(option)]


def secrets(options: Iterable[str]) -> Set[bytes]:
    """What has to be masked in the output of Bazel, which announces the options of every rc file."""
    private = [option for option in options if not is_public(option)]
    spellings = set()
    for option in private:
        value = re.sub(_NAME_AND_VALUE, r"\2", option, count=1)
        parts = [value, *re.findall(r"://[^/]*/([^?]+)", value)]  # An error may show the path of a URL alone.
        long_parts = [part for part in parts if len(part) >= _SHORTEST_MASKED_ALONE and not os.path.exists(part)]
        spellings.update(long_parts)
        if value not in long_parts:
            spellings.add(option.partition("=")[2] if option.count("=") > 1 else option)
    return credentials.secrets(private) | set(map(text.encoded, spellings))


def quoted(option: str) -> str:
    """One word both to a shell, which build.py joins its options for, and to the parser of an rc file."""
    if re.fullmatch(r"[\w@%+=:,./-]+", option):
        return option
    return '"' + re.sub(r'(["$`\\])', r"\\\1", option) + '"'


def private_rc(options: Iterable[str]) -> bytes:
    """They form a configuration, since Bazel lets the command line override the plain options of an rc file."""
    return text.encoded("".join(f"build:{PRIVATE_CONFIG} {quoted(option)}\n" for option in options))
