"""The shared code on a real Windows CPython, under Wine."""

import importlib.util
import os
import subprocess
import textwrap
from pathlib import Path

import pytest

from gpuforge.base import locations
from gpuforge.provision import toolchains
from gpuforge_support import servers

pytestmark = pytest.mark.wine

PRELUDE = """
import os, subprocess, sys, textwrap, zipfile
from pathlib import Path
sys.path += sys.argv[1:]
from gpuforge.base import console, digests, files, locations, locks, processes, receipts
from gpuforge.store import cache, pruning, publish
def python(code):
    return [sys.executable, "-c", f"import sys; sys.path += {sys.argv[1:]!r}\\n{textwrap.dedent(code)}"]
def main():
"""


@pytest.fixture(scope="session")
def wine(tmp_path_factory):
    """The command and the environment of a Windows CPython. An idle shell keeps Wine's services up."""
    scratch = tmp_path_factory.mktemp("wine")
    (scratch / "site").mkdir()
    for name in ("requests", "certifi", "charset_normalizer", "idna", "urllib3", "truststore"):
        (scratch / "site" / name).symlink_to(Path(importlib.util.find_spec(name).origin).parent)
    python = toolchains.ensure("windows-python-3.11") / "python.exe"
    unwanted = ("PYTHON", "WINE", "DISPLAY", "WAYLAND", "GPUFORGE")
    env = {name: value for name, value in os.environ.items() if not name.startswith(unwanted)}
    env |= {"WINEPREFIX": str(scratch / "prefix"), "WINEDEBUG": "-all", "LC_ALL": "C.UTF-8"}
    env |= {"WINEDLLOVERRIDES": "winedbg.exe,mscoree,mshtml,winemenubuilder.exe=d"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(["wine", "cmd"], env=env, **pipes) as shell:
        shell.stdout.read(1)
        yield ["wine", python, "script.py", f"Z:{locations.PACKAGES}", f"Z:{scratch / 'site'}"], env
        subprocess.run(["wineserver", "--kill"], env=env)


@pytest.fixture
def windows(wine, tmp_path):
    command, env = wine

    def run(body, code=0):
        script = PRELUDE + textwrap.indent(textwrap.dedent(body), "    ") + "\nsys.exit(console.guard(main))"
        (tmp_path / "script.py").write_text(script, encoding="utf-8")
        settings = env | {"GPUFORGE_CACHE": f"Z:{tmp_path / 'cache'}"}
        done = subprocess.run(command, cwd=tmp_path, env=settings, input="", capture_output=True, encoding="utf-8")
        assert done.returncode == code, done.stderr
        return done

    return run


def test_any_path_can_be_printed_into_a_pipe(windows):
    done = windows(r"console.result([os.path.abspath('C:/Юрий 山田/o')]); console.warn('山田')")
    assert (done.stdout, done.stderr) == ("C:\\Юрий 山田\\o\n", "warning: 山田\n")


def test_read_only_files_and_long_paths_are_unpacked_sealed_and_removed(windows, tmp_path):
    windows("""
        from gpuforge.provision import archives
        with zipfile.ZipFile("a.zip", "w") as archive:
            archive.writestr("/".join(["a long name"] * 30), "deep")
        def make(folder):
            archives.extract(Path("a.zip"), folder)
            (folder / "pack").touch()
            (folder / "pack").chmod(0o444)
        folder = cache.entry("things", 1, make)
        assert cache.entry("things", 1, None) == folder
        assert pruning.inventory(locations.cache())[0].size > 360
        try:
            (folder / "pack").unlink()
        except PermissionError:
            files.discard(folder.parent)
    """)
    assert list((tmp_path / "cache/v1/slots/things").iterdir()) == []


def test_an_edited_output_is_kept(windows, tmp_path):
    windows("""
        receipt = receipts.Receipt("tool", "key", {"a": digests.of_bytes(b"ours")}, [], {})
        for ours in ([], ["a", receipts.NAME]):
            with publish.folder(Path("out"), ours=ours) as draft:
                (draft / "a").write_bytes(b"ours")
                receipts.inside(draft).write_bytes(receipt.to_bytes())
            publish.file(Path("a"), b"ours", receipt)
            Path("out/a").write_text("mine"), Path("a").write_text("mine")
    """)
    assert (tmp_path / "out/a.edited").read_text() == (tmp_path / "a.edited").read_text() == "mine"
    assert sorted(os.listdir(tmp_path)) == ["a", "a.edited", "a.receipt.json", "out", "script.py"]


def test_a_lock_excludes_other_processes_and_a_lease_spares_an_entry(windows, tmp_path):
    windows('''
        count = """
        from pathlib import Path
        from gpuforge.base import locks
        for _ in range(50):
            with locks.held("lock", "it"):
                Path("count").write_text(str(int(Path("count").read_text()) + 1))
        """
        Path("count").write_text("0")
        assert [child.wait() for child in [subprocess.Popen(python(count)) for _ in range(3)]] == [0, 0, 0]
        cache.entry("things", 1, lambda folder: None)
        prune = "from gpuforge.store import pruning; print(pruning.prune(-1, dry_run=False))"
        assert processes.run(python(prune), step="pruning").stdout == "([], 1)\\n"
    ''')
    assert (tmp_path / "count").read_text() == "150"


def test_a_grandchild_that_keeps_the_pipe_is_not_waited_for(windows):
    windows("""
        start = "import subprocess; print(subprocess.Popen(%r, stdout=1).pid, len(input()))"
        done = processes.run(python(start % python("import time; time.sleep(600)")), step="s", stdin="x" * 100000)
        pid, size = map(int, done.stdout.split())
        os.kill(pid, 15)
        assert size == 100000
    """)


@pytest.mark.parametrize(
    ("body", "code", "said"),
    [
        ("with open('a', 'w'): files.write('a', b'')", 1, "close the program that has it open"),
        ("publish.file(Path('NUL'), b'')", 2, "it is a device"),
    ],
)
def test_a_refusal_by_windows_is_explained(windows, body, code, said):
    assert said in windows(body, code).stderr


def test_a_download_over_tls_trusts_the_named_authority_alone(windows, tmp_path):
    (tmp_path / "file").write_text("content")
    with servers.serving(tmp_path, tls=servers.certificate(tmp_path)) as server:
        fetch = f"""
            from gpuforge.provision import transfers
            transfers.fetch("{server.url}/file", Path("copy"), transfers.Connection(None, True, %r, None, 60, 0))
        """
        assert "certificate is not trusted" in windows(fetch % None, 4).stderr
        windows(fetch % "server.pem")
    assert (tmp_path / "copy").read_text() == "content"


def test_shares_and_the_stores_python_get_the_right_folders(windows):
    done = windows(r"""
        from gpuforge.provision import transfers
        print(transfers.local_path("file://server/a%20share/x"), transfers.local_path("file:///C:/x"))
        print(locations.unlimited("//server/share/x"), locations.unlimited(locations.unlimited("C:/x")))
        del os.environ["GPUFORGE_CACHE"]
        os.environ.update(USERPROFILE="C:\\me", LOCALAPPDATA="C:\\me\\Local")
        usual, sys.base_prefix = sys.base_prefix, "C:\\Program Files\\WindowsApps\\PythonSoftwareFoundation"
        os.makedirs(locations.store())
        sys.base_prefix = usual
        print(locations.cache())
        files.discard("C:\\me")
        print(locations.cache())
    """)
    assert done.stdout.splitlines() == [
        r"\\server\a share\x C:\x",
        r"\\?\UNC\server\share\x \\?\C:\x",
        r"C:\me\.cache\gpuforge",
        r"C:\me\Local\gpuforge",
    ]
