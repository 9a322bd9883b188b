"""`repair` with the real auditwheel, and how a wheelhouse is shared with other files."""

import os
import shutil
import subprocess
import zipfile

import pytest

from rocm_jax.wheel import wheelhouse
from rocm_jax_support import made_wheels, pinned
from rocm_jax_support.sites import contents


def libraries(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist() if ".so" in name}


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
        finished = [wheelhouse.Finished(str(path), content, {}) for path in paths]
        wheelhouse.publish(str(folder), wheelhouse.Recipe(content, [], {}, []), finished)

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
