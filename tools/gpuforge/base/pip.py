"""Running pip with the user's mirror, proxy and certificate settings, and with none of their other settings.

The others choose what is installed, or where: `target`, `user`, `constraint`, `no-binary`, `dry-run` and more with
each release. pip can only take all of its configuration or none, so it is told to read none, and is handed the
settings that apply. `pip config list` cannot supply them, since it does not print the files in their order of rank.
"""

import configparser
import os
import re
import sys
import tempfile
from typing import Dict, List, Sequence

from gpuforge.base import credentials, locations, processes, text
from gpuforge.base.locations import StrPath
from gpuforge.errors import BuildError, ForgeError, MismatchError, MissingError, UsageError

# The command that starts the pip which gpuforge depends on.
OWN = (sys.executable, "-I", "-m", "pip")
WHEELS_ONLY = ("--no-deps", "--only-binary=:all:")

_MIRROR = ("index-url", "extra-index-url", "no-index", "find-links", "keyring-provider")
_CONNECTION = ("proxy", "no-proxy-env", "timeout", "retries", "resume-retries", "cert", "client-cert", "trusted-host")
_ALIASES = {"default-timeout": "timeout", "pypi-url": "index-url"}
# These two settings hold lists, in which one value each concerns certificates.
_CERTIFICATE_FEATURES = [("use-feature", "truststore"), ("use-deprecated", "legacy-certs")]

# pip has one exit code for every failure, so what it says decides ours. The first match counts.
_CAUSES = [
    ("DO NOT MATCH THE HASHES", MismatchError, "check your pip mirror: it serves another file than the pinned one"),
    ("No space left on device|Disk quota exceeded", BuildError, "free some disk space and run again"),
    ("MemoryError", BuildError, "free some memory and run again"),
    ("No module named '?pip", MissingError, "install pip for that Python"),
    ("during configuration|Could not find a suitable TLS|invalid path", UsageError, "correct that setting of pip's"),
    (
        "CERTIFICATE_VERIFY_FAILED|SSLError|ssl cert",
        MissingError,
        "name the server's certificate authority in PIP_CERT",
    ),
    ("ProxyError|to proxy|SOCKS", MissingError, "check the proxy in PIP_PROXY, HTTPS_PROXY or pip.conf"),
    (
        "40[13] Client Error|HTTP error 40[13]",
        MissingError,
        "give the mirror's credentials in PIP_INDEX_URL or ~/.netrc",
    ),
    (
        "timed out|[Tt]imeoutError|respond within",
        MissingError,
        "connect to the network, or allow the server more seconds in PIP_TIMEOUT",
    ),
    (
        "[Cc]onnection ?[Ee]rror|Connection broken|Failed to connect|Max retries|50[0-9] Server Error",
        MissingError,
        "connect to the network, or point pip at a mirror that has it (PIP_INDEX_URL)",
    ),
    (
        "No matching distribution|404 Client Error",
        MissingError,
        "point pip at a mirror that has this version for this platform (PIP_INDEX_URL, PIP_FIND_LINKS, PIP_NO_INDEX)",
    ),
]


def download(requirements: Sequence[str], tags: Sequence[str], folder: StrPath, pip: processes.Command = OWN) -> None:
    """Put the wheels that match in `folder`, unchecked. `tags` are pip's options for a platform and a Python."""
    arguments = ["download", *WHEELS_ONLY, "--ignore-requires-python", f"--dest={folder}", *tags, *requirements]
    run(pip, arguments, step=f"downloading {' '.join(requirements)}")


def run(pip: processes.Command, arguments: processes.Command, *, step: str) -> None:
    """Run one of pip's commands in the user's working directory, where their settings' relative paths start."""
    with tempfile.TemporaryDirectory() as folder:
        log = os.path.join(folder, "log")  # Only the log says why an index could not be read.
        argv = [*pip, *arguments, "--quiet", "--disable-pip-version-check", "--no-input", "--no-cache-dir"]
        env = dict(environment(str(arguments[0])), PIP_LOG=log)
        done = processes.run(argv, step=step, env=env, check=False, keep_locks=True)
        if done.returncode:
            unread = re.findall(r"Could not fetch URL .*", text.read_if_any(log) or "")
            raise failure("\n".join([processes.describe_failure(step, done), *unread]))


def failure(cause: str) -> ForgeError:
    """The error for a run of pip that printed `cause`."""
    cause = _without_passwords(cause)
    for pattern, kind, fix in _CAUSES:
        if re.search(pattern, cause):
            return kind(cause, fix)
    return BuildError(cause, "correct what pip reports, and run again")


def environment(command: str = "install") -> Dict[str, str]:
    """The whole environment for a run of pip. With PYTHONPATH, it would take a package there as installed."""
    env = {name: value for name, value in os.environ.items() if not name.startswith(("PIP_", "PYTHON"))}
    env.update(("PIP_" + name.upper().replace("-", "_"), value) for name, value in settings(command).items())
    if not locations.home():  # pip does not start without one, though it is told to read and store nothing there.
        env["USERPROFILE" if os.name == "nt" else "HOME"] = os.path.abspath(os.path.join(os.sep, "nonexistent"))
    return dict(env, PIP_CONFIG_FILE=os.devnull)


def settings(command: str = "install") -> Dict[str, str]:
    """The user's settings that apply. A mirror that they set only for installing also serves for downloading."""
    sections: Dict[str, Dict[str, str]] = {}
    for path in _configuration_files():
        for section, values in _read(path).items():
            sections.setdefault(section, {}).update(values)
    variables = {_name(name[4:]): value for name, value in os.environ.items() if name.startswith("PIP_")}
    found = {}
    for values in (*(sections.get(name, {}) for name in ("global", "install", command)), variables):
        found.update({name: value for name, value in values.items() if value})
    chosen = {name: value for name, value in found.items() if name in _MIRROR + _CONNECTION}
    chosen.update((name, value) for name, value in _CERTIFICATE_FEATURES if value in found.get(name, "").split())
    for name, value in chosen.items():
        if "\0" in value:
            raise UsageError(f"pip's setting {name} holds a NUL character", "correct it in pip's configuration file")
    return chosen


def _without_passwords(message: str) -> str:
    """pip hides a password only in a URL that it can parse. Of any other it quotes the piece that it stumbled on."""
    proxies = [value for name, value in os.environ.items() if name.lower().endswith("_proxy")]
    urls = " ".join([*settings("download").values(), *proxies])
    for password in re.findall(r"(?:^|(?<=\s)|//)[^/\s:]*:(?!//)(\S+)@", urls):
        for piece in re.findall(r"[^/?#@:]{4,}", password):
            message = message.replace(piece, "***")
    return credentials.masked(message)


def _name(spelling: str) -> str:
    name = spelling.lower().replace("_", "-").lstrip("-")
    return _ALIASES.get(name, name)


def _read(path: StrPath) -> Dict[str, Dict[str, str]]:
    parser = configparser.RawConfigParser()
    try:
        parser.read_string(text.read_if_any(path) or "", str(path))
    except PermissionError:  # pip passes over such a file too.
        return {}
    except configparser.Error as error:
        reason = str(error).splitlines()[0]  # The rest quotes the file, which may hold a password.
        raise UsageError(f"{path} is not a pip configuration: {reason}", "correct the file") from None
    return {section: {_name(name): value for name, value in parser.items(section)} for section in parser.sections()}


def _configuration_files() -> List[str]:
    """The files that pip's manual lists. A later one wins."""
    chosen = os.environ.get("PIP_CONFIG_FILE", "")
    if chosen == os.devnull:
        return []
    # A path whose variable or home directory is missing stays relative, and is passed over.
    if sys.platform == "win32":
        name, system, user = "pip.ini", ["%PROGRAMDATA%/pip"], ["~/pip", "%APPDATA%/pip"]
    else:
        shared = os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg"
        name, system = "pip.conf", [*(f"{each}/pip" for each in shared.split(":")), "/etc"]
        user = ["~/.pip", f"{os.environ.get('XDG_CONFIG_HOME') or '~/.config'}/pip"]
        if sys.platform == "darwin":
            system.append("/Library/Application Support/pip")
            user.append("~/Library/Application Support/pip")
    folders = [*system, *([] if os.path.exists(chosen) else user), sys.prefix]
    paths = (os.path.expanduser(os.path.expandvars(os.path.join(folder, name))) for folder in folders)
    return list(filter(os.path.isfile, [*filter(os.path.isabs, paths), chosen]))
