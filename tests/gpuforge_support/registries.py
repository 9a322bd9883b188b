"""Small real wheels and conda packages, and the settings that point pip and conda at them."""

import hashlib
import io
import json
import os
import socket
import tarfile
import zipfile


def pin(path, name, version, **more):
    return {"name": name, "version": version, "file": path.name, "sha256": sha256(path), **more}


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def wheel(folder, name="tiny", version="1.0", files=None, tag="py3-none-any"):
    folder.mkdir(parents=True, exist_ok=True)
    info = f"{name}-{version}.dist-info"
    members = {
        **(files or {f"{name}.py": f"VERSION = {version!r}\n"}),
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        f"{info}/RECORD": "",
    }
    path = folder / f"{name}-{version}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for member, content in members.items():
            entry = zipfile.ZipInfo(member)
            entry.external_attr = (0o100755 if content.startswith("#!") else 0o100644) << 16
            archive.writestr(entry, content)
    return pin(path, name, version)


def conda_package(server, name="tiny", version="1.0", files=None):
    files = files or {"share/tiny.txt": version}
    index = {"name": name, "version": version, "build": "0", "build_number": 0, "subdir": "noarch", "noarch": "generic"}
    members = {**files, "info/index.json": json.dumps(index), "info/files": "\n".join(files)}
    path = server / "conda-forge" / "noarch" / f"{name}-{version}-0.tar.bz2"
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:bz2") as archive:
        for member, content in members.items():
            entry = tarfile.TarInfo(member)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content.encode()))
    return pin(path, name, version, subdir="noarch")


def lock(*packages):
    lines = (f"{each['name']}=={each['version']} \\\n    --hash=sha256:{each['sha256']}\n" for each in packages)
    return "# gpuforge lock, format 1.\n" + "".join(lines)


def mirror_settings(folder):
    return {
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": folder.as_uri(),
        "CONDA_CHANNEL_ALIAS": folder.as_uri(),
    }


def offline_settings():
    """Both registries at a loopback port where nothing listens."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        nowhere = f"http://127.0.0.1:{probe.getsockname()[1]}"
    return {
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_INDEX_URL": nowhere,
        "PIP_EXTRA_INDEX_URL": "",
        "PIP_FIND_LINKS": "",
        "PIP_NO_INDEX": "0",
        "PIP_RETRIES": "0",
        "CONDA_CHANNEL_ALIAS": nowhere,
    }
