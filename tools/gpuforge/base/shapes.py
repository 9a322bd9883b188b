"""Checking that JSON data has the shape that its reader relies on.

A shape is plain data that looks like what it describes:

    str, int, float, bool, list, dict   a value of that type; `object` allows anything
    None                                null
    "[0-9]+"                            a string that this regular expression matches whole
    [shape]                             a list of those
    {"name": shape, "note?": shape}     an object that has `name` and may have `note`; other fields are allowed
    {str: shape}                        an object whose values all have that shape
    (shape, shape)                      either of them
"""

import re
from typing import Any, Optional

from gpuforge.errors import UsageError

SHA256 = "[0-9a-fA-F]{64}"

_KINDS = {
    str: "a string",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    list: "a list",
    dict: "an object",
    type(None): "null",
}


def check(value: object, shape: object, source: object, fix: str) -> None:
    """Refuse a `value` that lacks the `shape`. `source` is the file that it came from."""
    found = mismatch(value, shape)
    if found:
        raise UsageError(f"{source}: {found}", fix)


def mismatch(value: object, shape: object) -> Optional[str]:
    """Say where `value` first departs from `shape`, or return None if it does not."""
    found = _departure(value, shape)
    return found and (f"the content{found}" if found.startswith(" ") else found.lstrip("."))


def _departure(value: Any, shape: Any) -> Optional[str]:
    """The way from `value` to its first wrong part, and what is wrong there, such as ".a[0].b is missing"."""
    kind = type(value)
    if shape is kind or shape is object or (shape is None and value is None) or (shape is float and kind is int):
        return None
    if isinstance(shape, str) and kind is str and re.fullmatch(shape, value):
        return None
    if isinstance(shape, tuple):  # An alternative that is a list or an object can say which of its members is wrong.
        if not all(_departure(value, each) for each in shape):
            return None
        shape = next((each for each in shape if kind in (list, dict) and type(each) is kind), shape)
    if kind is not type(shape) or kind not in (list, dict):
        return f" is {value!r:.60}, but must be {_describe(shape)}"
    if kind is list:
        members = [(index, member, shape[0]) for index, member in enumerate(value)]
    elif str in shape:
        members = [(name, member, shape[str]) for name, member in value.items()]
    else:
        members = []
        for field, inner in shape.items():
            name = field.rstrip("?")
            if name in value:
                members.append((name, value[name], inner))
            elif name == field:
                return f".{name} is missing"
    for name, member, inner in members:
        found = type(member) is not inner and _departure(member, inner)
        if found:
            return f"[{name}]{found}" if kind is list else f".{name}{found}"
    return None


def _describe(shape: Any) -> str:
    if isinstance(shape, tuple):
        return " or ".join(map(_describe, shape))
    if isinstance(shape, str):
        return f"a string of the form {shape}"
    return _KINDS[shape if isinstance(shape, type) else type(shape)]
