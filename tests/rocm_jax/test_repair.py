"""`repair` with the real auditwheel, and how a wheelhouse is shared with other files."""

import os
import re
import shutil
import subprocess
import zipfile

import pytest

from gpuforge.base import digests, receipts
from rocm_jax import cli
from rocm_jax.wheel import publishing, wheelhouse
from rocm_jax_support import made_wheels, pinned
from rocm_jax_support.audits import report
from rocm_jax_support.sites import Site, contents


def libraries(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist() if ".so" in name}


def finished_wheels(paths, key):
    return {str(path): wheelhouse.Entry(path.name, digests.of_content(path), key, {}) for path in paths}


@pytest.fixture
def small(site):
    library = made_wheels.library(site.folder, made_wheels.bundle("gfx942"))
    return lambda name: made_wheels.wheel(site.folder / "in", [library], name, "manylinux2014_x86_64")


@pytest.mark.slow
def test_the_published_plugins_keep_every_library_and_gain_none(site):
    given = [pinned.wheel("rocm7"), pinned.wheel("rocm6")]
    made = site.run("repair", *given, "--json").ok().json["wheels"]
    for before, after in zip(given, made):
        assert after["path"] == str(site.folder / "wheelhouse" / before.name)
        assert libraries(after["path"]) == libraries(before)
    assert made[0]["run_paths"] == ["$ORIGIN/../rocm/lib:$ORIGIN/../../rocm/lib:/opt/rocm/lib"]


@pytest.mark.slow
def test_an_unchecked_tag_is_replaced_and_the_input_is_untouched(site, small):
    wheel = small("a")
    before = contents(wheel.parent)
    first = site.run("repair", wheel, "--json").ok()
    assert first.json["wheels"][0]["tags"] == ["cp312-cp312-manylinux_2_28_x86_64"]
    assert contents(wheel.parent) == before
    assert site.run("repair", wheel, "--json") == (0, first.out, "")
    site.program = [pinned.MODERN_PYTHON, "-m", "gpuforge", "verify"]
    assert "wheelhouse" in site.run("wheelhouse", "--rebuild").ok().out


@pytest.mark.slow
def test_a_library_that_is_installed_is_still_not_bundled(site):
    link = ["gcc", "-shared", "-x", "c", os.devnull, "-o"]
    subprocess.check_call([*link, "libhipblas.so.3", "-Wl,-soname,libhipblas.so.3"], cwd=site.rocm)
    subprocess.check_call(
        [*link, "a.so", "-Wl,--no-as-needed,libhipblas.so.3", f"-Wl,-rpath,{site.rocm}"], cwd=site.rocm
    )
    wheel = made_wheels.wheel(site.folder, [(site.rocm / "a.so").read_bytes()])
    (made,) = site.run("repair", wheel, "--json").ok().json["wheels"]
    assert (made["rocm_libraries"], libraries(made["path"])) == (["libhipblas.so.3"], libraries(wheel))


def test_a_missing_target_publishes_nothing(site, small):
    site.run("repair", small("a"), "--gpu-targets=gfx90a").refused(3, "no code for gfx90a")
    assert not (site.folder / "wheelhouse").exists()


@pytest.mark.slow
def test_two_wheels_that_would_get_one_name(site, small):
    (site.folder / "copy").mkdir()
    site.run("repair", small("a"), shutil.copy(small("a"), site.folder / "copy")).refused(2, "the same name")


@pytest.mark.slow
def test_earlier_wheels_and_the_users_files_stay(site, small):
    folder = site.folder / "wheelhouse"
    folder.mkdir()
    mine = {"notes.txt": b"mine", "c-1.0-cp312-cp312-manylinux_2_28_x86_64.whl": b"mine too"}
    for name, data in mine.items():
        (folder / name).write_bytes(data)
    site.run("repair", small("a")).ok()
    assert "from earlier runs: a-1.0" in site.run("repair", small("b")).ok().err
    assert subprocess.check_output(["sha256sum", "-c", "SHA256SUMS"], cwd=folder).count(b": OK") == 2
    site.run("repair", small("c")).refused(2, "did not make: c-1.0")
    assert mine.items() < contents(folder).items()


def test_a_publication_killed_at_any_rename_is_finished_by_the_next(tmp_path):
    def publish(folder, content):
        paths = [tmp_path / name for name in ("a.whl", "b.whl")]
        for path in paths:
            path.write_text(content)
        finished = finished_wheels(paths, content)
        publishing.publish(str(folder), receipts.Receipt("rocm_jax", content, {}, [], {}), finished)

    def killed_after(renames, folder):
        if not os.fork():
            replace, left = os.replace, iter(range(renames))
            os.replace = lambda *paths: os._exit(9) if next(left, None) is None else replace(*paths)
            try:
                publish(folder, "killed")
            finally:
                os._exit(0)
        return os.wait()[1] != 0

    publish(tmp_path / "expected", "next")
    for renames in range(6):
        folder = tmp_path / str(renames)
        assert killed_after(renames, folder)
        assert not wheelhouse.current(str(folder), "killed")
        publish(folder, "next")
        assert contents(folder) == contents(tmp_path / "expected")


@pytest.mark.slow
def test_a_stale_record_is_written_anew_and_an_old_platform_name_is_accepted(site, small):
    tags = "Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: cp312-cp312-linux_x86_64\n"
    wheel = made_wheels.rewrite(small("a"), {"a-1.0.dist-info/WHEEL": tags})
    outcome = site.run("repair", wheel, "--plat=manylinux2014_x86_64").ok()
    assert "gets a new WHEEL and RECORD" in outcome.err
    made = report(outcome.out.strip())
    assert (made["record"], made["tags_true"], libraries(made["path"])) == ([], True, libraries(wheel))
    assert "cp312-cp312-manylinux_2_17_x86_64" in made["tags"]

    pure = made_wheels.wheel(site.folder, {"b/b.py": b""}, "b", "any")
    made_wheels.rewrite(pure, {"b-1.0.dist-info/WHEEL": tags})
    made = report(site.run("repair", pure).ok().out.strip())
    assert (made["record"], made["tags"]) == ([], ["cp312-cp312-any"])


@pytest.mark.slow
def test_a_record_with_empty_hashes_or_a_bom_is_written_anew(site, small):
    given = []
    for name, pattern, replacement in [("a", "sha256=[^,]*,[0-9]*", ","), ("b", "^", "\ufeff")]:
        record = f"{name}-1.0.dist-info/RECORD"
        with zipfile.ZipFile(small(name)) as archive:
            spoiled = re.sub(pattern, replacement, archive.read(record).decode())
        given.append(made_wheels.rewrite(small(name), {record: spoiled.encode()}))
    outcome = site.run("repair", *given).ok()
    assert outcome.err.count("RECORD has no usable hash") == 2
    assert [libraries(path) for path in outcome.out.splitlines()] == list(map(libraries, given))


def test_what_the_user_changed_in_the_wheelhouse_is_kept(tmp_path, capfd):
    folder = tmp_path / "wheelhouse"

    def publish(name, content):
        (tmp_path / name).write_text(content)
        finished = finished_wheels([tmp_path / name], content)
        publishing.publish(str(folder), receipts.Receipt("rocm_jax", content, {}, [], {}), finished)
        return capfd.readouterr().err

    assert publish("a.whl", "one") + publish("a.whl", "two") == ""
    (folder / "SHA256SUMS").write_bytes((folder / "SHA256SUMS").read_bytes().replace(b"\n", b"\r\n"))
    assert publish("a.whl", "three") == ""

    sums = (folder / "SHA256SUMS").read_bytes() + b"0" * 64 + b"  mine.tar\n"
    (folder / "SHA256SUMS").write_bytes(sums)
    (folder / "a.whl").write_text("signed")
    assert not wheelhouse.current(str(folder), "three")
    assert publish("a.whl", "three").count("the changed version is kept as") == 2
    expected = {"a.whl": b"three", "a.whl.edited": b"signed", "SHA256SUMS.edited": sums}
    assert expected.items() < contents(folder).items()

    (folder / "a.whl").write_text("signed again")
    assert "a.whl was changed after gpuforge wrote it; it stays" in publish("b.whl", "other")
    assert (folder / "a.whl").read_text() == "signed again"


@pytest.mark.slow
def test_pips_settings_cannot_send_the_tools_elsewhere(tmp_path):
    site = Site(tmp_path)
    (tmp_path / "constraints").write_text("wheel==0.1\n")
    settings = {"PIP_TARGET": "mine", "PIP_PREFIX": "mine", "PIP_USER": "1", "PIP_CONSTRAINT": "constraints"}
    wheel = made_wheels.wheel(site.folder, [made_wheels.library(site.folder)], "a")
    site.run("repair", wheel, env={**settings, "PIP_DRY_RUN": "1", "PIP_NO_BINARY": ":all:"}).ok()
    assert not (tmp_path / "mine").exists()


def test_with_no_home_directory(tmp_path, small, monkeypatch, capfd):
    wheel = small("a")
    monkeypatch.chdir(tmp_path)
    for name in ("GPUFORGE_CACHE", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(os.path, "expanduser", lambda path: path)  # as for a user who is not in /etc/passwd
    assert cli.main(["audit", str(wheel)]) == 0
    assert cli.main(["repair", str(wheel)]) == 4
    assert "set GPUFORGE_CACHE" in capfd.readouterr().err
    assert not (tmp_path / "~").exists()
