"""The names and bytes that make up a checkout. TheRock's later steps read most of them."""

import json

UPSTREAM_TAG = "refs/tags/THEROCK_UPSTREAM_DIFFBASE"
HIPIFY_TAG = "refs/tags/THEROCK_HIPIFY_DIFFBASE"
HIPIFY_MESSAGE = "DO NOT SUBMIT: HIPIFY"
BUILD_ENV = "build_env.json"
# In `.git/`, only while files are being changed.
JOURNAL = "gpuforge-move.json"


def build_env(*, nightly: bool) -> str:
    """The text of `build_env.json`, byte for byte as upstream writes it."""
    return json.dumps({"TRITON_WHEEL_VERSION_SUFFIX": ""} if nightly else {}, indent=2)


def config_value(value: str) -> str:
    """`value` as git writes it in a configuration file."""
    escaped = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n").replace("\t", "\\t")
    return f'"{escaped}"' if value != value.strip(" ") or ";" in value or "#" in value else escaped
