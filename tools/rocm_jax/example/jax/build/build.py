"""A stand-in for JAX's build/build.py. It takes the same flags, and compiles one small extension into each wheel."""

import argparse
import base64
import hashlib
import os
import runpy
import struct
import subprocess
import tempfile
import zipfile
from typing import Dict, List


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("command", choices=["build"])
    for name in ("wheels", "python_version", "rocm_path", "rocm_version", "rocm_amdgpu_targets", "output_path"):
        parser.add_argument(f"--{name}", required=True)
    parser.add_argument("--use_clang")
    parser.add_argument("--clang_path")
    for name in ("bazel_options", "bazel_startup_options"):
        parser.add_argument(f"--{name}", action="append", default=[])
    for name in ("verbose", "dry_run"):
        parser.add_argument(f"--{name}", action="store_true")
    return parser.parse_args()


def offload_bundle(targets: List[str]) -> bytes:
    """A bundle in clang's layout, with a few bytes of text where each target's code would be."""
    magic, code = b"__CLANG_OFFLOAD_BUNDLE__", b"stand-in"
    ids = [b"host-x86_64-unknown-linux--", *(b"hipv4-amdgcn-amd-amdhsa--" + target.encode() for target in targets)]
    start = len(magic) + 8 + sum(24 + len(each) for each in ids)
    index = [struct.pack("<QQQ", start + at * len(code), len(code), len(each)) + each for at, each in enumerate(ids)]
    return b"".join([magic, struct.pack("<Q", len(ids)), *index, code * len(ids)])


def compile_extension(options: argparse.Namespace, python: str, for_rocm: bool) -> bytes:
    compiler = [options.clang_path or "gcc", "-shared", "-fPIC", "-O2", "-s"]
    flags = ["-DINIT=PyInit__extension", f'-DPYTHON="{python}"']
    with tempfile.TemporaryDirectory() as scratch:
        if for_rocm:
            # An empty library takes the place of HIP's, so that the wheel depends on one that it must not hold.
            soname, hip = (
                f"libamdhip64.so.{'6' if options.rocm_version == '60' else '7'}",
                os.path.join(scratch, "hip.so"),
            )
            subprocess.check_call([*compiler, "-x", "c", os.devnull, f"-Wl,-soname,{soname}", "-o", hip])
            code = ",".join(map(str, offload_bundle(options.rocm_amdgpu_targets.split(","))))
            flags += [f"-DGPU_CODE={code}", "-Wl,--no-as-needed", hip, "-Wl,-rpath,$ORIGIN/../rocm/lib:/opt/rocm/lib"]
        library = os.path.join(scratch, "extension.so")
        subprocess.check_call([*compiler, "jaxlib/extension.c", *flags, "-o", library])
        with open(library, "rb") as stream:
            return stream.read()


def pack(folder: str, name: str, version: str, tag: str, members: Dict[str, bytes]) -> str:
    info = f"{name}-{version}.dist-info"
    members = {
        **members,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n".encode(),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nGenerator: stand-in\nRoot-Is-Purelib: false\nTag: {tag}\n".encode(),
    }
    hashes = {path: base64.urlsafe_b64encode(hashlib.sha256(data).digest()) for path, data in members.items()}
    rows = [f"{path},sha256={hashes[path].decode().rstrip('=')},{len(data)}\n" for path, data in members.items()]
    members[f"{info}/RECORD"] = "".join([*rows, f"{info}/RECORD,,\n"]).encode()
    os.makedirs(folder, exist_ok=True)
    wheel = os.path.join(folder, f"{name}-{version}-{tag}.whl")
    with zipfile.ZipFile(wheel, "w") as archive:
        for path, data in members.items():
            member = zipfile.ZipInfo(path)
            member.external_attr = 0o100644 << 16
            archive.writestr(member, data)
    return wheel


def build_wheel(options: argparse.Namespace, wheel: str) -> str:
    name = wheel.replace("-rocm-", f"_rocm{options.rocm_version}_")
    python = "3" if "pjrt" in wheel else options.python_version
    cpython = "cp" + python.replace(".", "")
    tag = ("py3-none" if "pjrt" in wheel else f"{cpython}-{cpython}") + "-manylinux2014_" + os.uname().machine
    library = compile_extension(options, python, for_rocm="rocm" in wheel)
    version = runpy.run_path("jax/version.py")["_version"]
    for option in options.bazel_options:
        if option.startswith("--repo_env=ML_WHEEL_VERSION_SUFFIX="):
            version += option.rpartition("=")[2].replace("-", ".")
    return pack(options.output_path, name, version, tag, {f"{name}/__init__.py": b"", f"{name}/_extension.so": library})


def main() -> None:
    options = parse()
    for wheel in options.wheels.split(","):
        print(f"Building {wheel} (a stand-in)")
        if not options.dry_run:
            build_wheel(options, wheel)


if __name__ == "__main__":
    main()
