import functools
import http.server
import os
import subprocess
import sys
import threading

import pytest

from gpuforge.errors import MismatchError, MissingError, UsageError
from gpuforge.provision import archives, downloads, toolchains
from gpuforge_support import disks, registries
from gpuforge_support.running import SAVINGS, tree, wait_until

FILES = {"kit/bin/cc": "#!/bin/sh\n", "kit/doc/manual": "long"}
BUILDERS = [registries.wheel, registries.conda_package]


@pytest.mark.parametrize("build", BUILDERS)
def test_a_pin_becomes_a_folder_that_needs_no_network_again(build, mirror, pin_toolchain, go_offline):
    pin_toolchain("kit", build(mirror, files=FILES), keep=["kit/bin/*"])
    assert not toolchains.is_cached("kit")
    folder = toolchains.ensure("kit")
    assert tree(folder) == {"kit/bin/cc": b"#!/bin/sh\n"}
    go_offline()
    assert toolchains.ensure("kit") == folder
    (folder / "kit/bin/cc").write_text("damaged")
    assert tree(toolchains.ensure("kit")) == {"kit/bin/cc": b"#!/bin/sh\n"}


@pytest.mark.parametrize("build", BUILDERS)
def test_a_download_with_another_hash_is_never_used(build, mirror, cold_cache):
    package = build(mirror) | {"sha256": "0" * 64}
    with pytest.raises(MismatchError, match=f"but {'0' * 64} is pinned"):
        downloads.fetch(package)
    assert not list(cold_cache.rglob(package["file"]))


@pytest.mark.parametrize("build", BUILDERS)
def test_no_network_on_a_cold_cache_is_a_missing_prerequisite(build, mirror, go_offline):
    package = build(mirror)
    go_offline()
    with pytest.raises(MissingError, match="connect to the network"):
        downloads.fetch(package)


@pytest.mark.parametrize("tag", ["cp313-cp313-win_amd64", "py3-none-macosx_12_0_arm64", "py2.py3-none-any"])
@pytest.mark.slow
def test_a_wheel_for_any_platform_can_be_fetched(mirror, tag):
    package = registries.wheel(mirror, tag=tag)
    assert downloads.fetch(package).read_bytes() == (mirror / package["file"]).read_bytes()


@pytest.mark.parametrize("setting", ["channel_alias: {}", "custom_channels:\n  conda-forge: {}/"])
def test_the_users_conda_mirror_is_used(setting, tmp_path, monkeypatch):
    package = registries.conda_package(tmp_path)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        (tmp_path / "condarc").write_text("\ufeff" + setting.format(f"http://127.0.0.1:{server.server_port}"))
        monkeypatch.setenv("CONDARC", str(tmp_path / "condarc"))
        monkeypatch.delenv("CONDA_CHANNEL_ALIAS", raising=False)
        try:
            assert registries.sha256(downloads.fetch(package)) == package["sha256"]
        finally:
            server.shutdown()


@pytest.mark.slow
@pytest.mark.parametrize("build", BUILDERS)
def test_a_user_with_no_home_directory_gets_a_toolchain(build, mirror, pin_toolchain, own_pins, monkeypatch):
    disks.require_namespaces()
    pin_toolchain("kit", build(mirror, files=FILES))
    monkeypatch.delenv("HOME")
    script = """
import pathlib, sys
from gpuforge.base import locations
from gpuforge.provision import toolchains
assert locations.home() is None
locations.PINS = pathlib.Path(sys.argv[1])
print((toolchains.ensure("kit") / "kit/doc/manual").read_text())
"""
    assert subprocess.check_output(["unshare", "--map-user=54321", sys.executable, "-c", script, own_pins]) == b"long\n"


@pytest.mark.parametrize("saving", SAVINGS)
def test_a_pin_means_the_same_however_it_was_saved(saving, mirror, pin_toolchain):
    package = registries.wheel(mirror)
    path = pin_toolchain("kit", package)
    clean = toolchains.identity("kit")
    path.write_bytes(SAVINGS[saving](path.read_text().replace(package["sha256"], package["sha256"].upper())).encode())
    assert toolchains.identity("kit") == clean


def test_a_platform_without_a_pin_is_named(mirror, pin_toolchain):
    pin_toolchain("kit", registries.wheel(mirror), target="linux-riscv64")
    with pytest.raises(MissingError, match="kit is not pinned for linux-riscv64"):
        toolchains.ensure("kit")


def test_a_toolchain_that_keeps_other_files_is_another_toolchain(mirror, pin_toolchain):
    package = registries.wheel(mirror)
    pin_toolchain("all", package)
    pin_toolchain("some", package, keep=["bin/*"])
    assert toolchains.identity("all") != toolchains.identity("some")


def test_a_conda_package_runs_no_script_and_is_not_told_where_it_is(mirror, pin_toolchain, tmp_path):
    members = {"bin/.tiny-post-link.sh": f"touch '{tmp_path}/ran'", "info/has_prefix": "/built/here text etc/home"}
    pin_toolchain("kit", registries.conda_package(mirror, files=members | {"etc/home": "/built/here"}))
    assert (toolchains.ensure("kit") / "etc/home").read_text() == "/nonexistent/gpuforge"
    assert not (tmp_path / "ran").exists()


def test_no_download_starts_after_one_has_failed():
    started, failing = [], []

    def download(number):
        started.append(number)
        if number == 0:
            failing.append(threading.current_thread())
            raise MissingError("cause", "fix")
        wait_until(lambda: failing and not failing[0].is_alive())

    with pytest.raises(MissingError):
        downloads.several_at_once(download, range(50))
    assert len(started) <= 4


def test_an_archive_that_unpacks_to_too_much_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "MAX_UNPACKED_BYTES", 10)
    with pytest.raises(UsageError, match="unpacks to over"):
        archives.extract(tmp_path / registries.wheel(tmp_path)["file"], tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_programs_stay_executable(tmp_path):
    archives.extract(tmp_path / registries.wheel(tmp_path, files=FILES)["file"], tmp_path / "out")
    assert [os.access(tmp_path / "out" / name, os.X_OK) for name in FILES] == [True, False]


@pytest.mark.parametrize("name", ["../x", "a/../../x", "/x", "..\\x", "C:x", "C:/x"])
def test_a_member_that_escapes_is_refused_before_anything_is_written(tmp_path, name):
    package = registries.wheel(tmp_path, files={"first": "", name: ""})
    with pytest.raises(UsageError, match="escapes its folder"):
        archives.extract(tmp_path / package["file"], tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("damage", [lambda data: data[:-40], lambda data: data.replace(b"long", b"LONG"), bytes.upper])
def test_a_damaged_archive_is_refused(tmp_path, damage):
    path = tmp_path / registries.wheel(tmp_path, files=FILES)["file"]
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(UsageError, match="truncated, damaged or not a zip"):
        archives.extract(path, tmp_path / "out")
