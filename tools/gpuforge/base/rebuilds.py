"""How `verify --rebuild` tells a tool that earlier results do not count. Downloads and toolchains still do."""

import os

SETTING = {"GPUFORGE_REBUILD": "1"}


def rebuilding() -> bool:
    return all(os.environ.get(name) == value for name, value in SETTING.items())
