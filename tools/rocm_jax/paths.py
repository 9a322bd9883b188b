"""Naming a path so that the name stays true when the user moves a folder."""

import os


def portable(path: str, base: str) -> str:
    """How to name `path` from `base`, so that it stays true when a folder that holds both is moved."""
    path, base = os.path.realpath(path), os.path.realpath(base)
    if os.path.commonpath([path, base]) == os.sep:
        return path
    relative = os.path.relpath(path, base)
    return relative if relative.startswith(".") else os.path.join(os.curdir, relative)


def portable_name(path: str, base: str) -> str:
    """`portable`, for a file whose own name matters even if it is a link: a wheel, a compiler or an interpreter."""
    return os.path.join(portable(os.path.dirname(path), base), os.path.basename(path))
