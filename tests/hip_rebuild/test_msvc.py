"""MSVC cannot run here. A stand-in notes the command line and the environment that it would get."""

import json
import subprocess
from pathlib import Path

from gpuforge.provision import toolchains
from hip_rebuild_support import inputs, running

OPTIONS = ["/O2", "/LD", "/MT", "/DNDEBUG", "/std:c11", "/Brepro", "/FImalloc.h", "/Dalloca=_alloca"]


def call_in(folder):
    return json.loads((folder / "call.json").read_text())


def folders_after(flag, argv):
    return [Path(argument.removeprefix(flag)) for argument in argv if argument.startswith(flag)]


def test_cuda_with_cl(tmp_path, built):
    msvc, sdk, _ = inputs.toolset(tmp_path, built["cuda"].read_bytes())
    argv = ["--msvc", msvc.relative_to(tmp_path), "--sdk", sdk]
    [helper] = running.helpers(*argv, cwd=tmp_path, env={"CL": "/Od", "INCLUDE": "stale"})
    call = call_in(tmp_path)
    (triton, python), (cuda, libs) = folders_after("/I/", call["argv"]), folders_after("/LIBPATH:", call["argv"])
    assert call["argv"] == [
        *(f"{msvc}/bin/Hostx64/x64/cl.exe", "cuda_utils.c", "/nologo", *OPTIONS, "/we4013", "/wd4819"),
        *(f"/I/{triton}", f"/I/{python}", "/Focuda_utils.obj", "/link", f"/LIBPATH:{cuda}", "cuda.lib"),
        *(f"/LIBPATH:{libs}", "python311.lib", "/OUT:cuda_utils.cp311-win_amd64.pyd", "/IMPLIB:cuda_utils.lib"),
        "/Brepro",
    ]
    for needed in ("/" / triton / "cuda.h", "/" / python / "Python.h", cuda / "cuda.lib", libs / "python311.lib"):
        assert needed.is_file()
    assert call["files"] == ["cuda_utils.c"]

    include, lib = sdk / "Include/10.0.22000.0", sdk / "Lib/10.0.22000.0"
    assert call["env"]["INCLUDE"] == f"{msvc}/include;{include}/ucrt;{include}/shared;{include}/um"
    assert call["env"]["LIB"] == f"{msvc}/lib/x64;{lib}/ucrt/x64;{lib}/um/x64"
    assert call["env"]["PATH"] == f"{msvc}/bin/Hostx64/x64"
    assert "CL" not in call["env"]

    folder = Path(helper["path"]).parent
    manifest = json.loads((folder / "manifest.json").read_text())
    assert [manifest[field] for field in ("compiler", "msvc_toolset", "windows_sdk")] == [
        *("MSVC", "14.35.32215", "10.0.22000.0")
    ]
    assert helper["recorded_sha256"] is None
    assert not any(str(tmp_path).encode() in content for content in running.contents(folder).values())


def test_hip_with_clang_cl(tmp_path, built):
    msvc, sdk, clang_cl = inputs.toolset(tmp_path, built["hip"].read_bytes(), "10.0.26100.0")
    argv = ["--backend", "hip", "--msvc", msvc, "--sdk", sdk, "--sdk-version", "10.0.26100.0", "--clang-cl", clang_cl]
    running.helpers(*argv, cwd=tmp_path)
    call = call_in(tmp_path)
    assert call["argv"][:12] == [
        str(clang_cl),
        "hip_utils.c",
        "/nologo",
        *OPTIONS,
        "-Werror=implicit-function-declaration",
    ]
    assert "python312.lib" in call["argv"] and "cuda.lib" not in call["argv"]
    assert sorted(call["files"]) == ["hip_adapter.h", "hip_utils.c"]
    assert "Include/10.0.26100.0/ucrt" in call["env"]["INCLUDE"]

    # A real clang, in clang-cl's mode, at least understands every option. -### only prints what it would run.
    clang = [
        toolchains.ensure("zig") / "ziglang/zig",
        "clang",
        "--driver-mode=cl",
        "-###",
        "/WX",
        "-Wno-msvc-not-found",
    ]
    options = [argument for argument in call["argv"][1:] if argument != "hip_utils.c"]
    source = built["hip"].with_name("hip_utils.c")
    done = subprocess.run([*clang, f"/Tc{source}", *options], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "-cc1" in done.stderr, done.stderr


def test_a_manifests_options_apply_only_if_they_are_msvcs(tmp_path, built):
    msvc, sdk, _ = inputs.toolset(tmp_path)
    theirs = inputs.manifest(inputs.wheel(tmp_path), build_options=["/O1", "/LD"])
    for manifest, expected in ((theirs, ["/O1", "/LD"]), (built["cuda"].with_name("manifest.json"), OPTIONS)):
        [plan] = running.helpers("--msvc", msvc, "--sdk", sdk, "--manifest", manifest, "--dry-run", cwd=tmp_path)
        assert plan["commands"][0][3 : 3 + len(expected)] == expected


def test_a_failing_compiler_is_heard(tmp_path_factory, refused):
    msvc, sdk, _ = inputs.toolset(tmp_path_factory.mktemp("tools"))
    refused(["--msvc", msvc, "--sdk", sdk], 1, "C1083")
    msvc, sdk, _ = inputs.toolset(tmp_path_factory.mktemp("tools"), b"not a DLL")
    refused(["--msvc", msvc, "--sdk", sdk], 1, "did not write a Windows binary")


def test_an_incomplete_toolset(tmp_path, refused):
    msvc, sdk, clang_cl = inputs.toolset(tmp_path, sdk_version="10.0.26100.0")
    refused(["--msvc", msvc], 2, "both --msvc and --sdk")
    refused(["--clang-cl", clang_cl], 2, "both --msvc and --sdk")
    refused(["--backend", "hip", "--msvc", msvc, "--sdk", sdk], 2, "HIP's headers", "--clang-cl")
    refused(["--msvc", sdk, "--sdk", sdk], 4, "not an MSVC toolset")
    refused(["--msvc", msvc, "--sdk", sdk, "--clang-cl", "absent.exe"], 4, "no compiler")
    refused(["--msvc", msvc, "--sdk", sdk], 4, "no Windows SDK 10.0.22000.0", "--sdk-version 10.0.26100.0")
