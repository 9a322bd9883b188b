"""The wheelhouse's receipt: an in-toto statement with SLSA provenance, in the shape that all of gpuforge writes."""

import json
import re
from typing import Any, Dict, List, NamedTuple, Optional

from rocm_jax import __version__, console, files
from rocm_jax.errors import UsageError

NAME = "gpuforge-receipt.json"
# In a receipt's arguments: the empty folder that a rebuild writes to.
OUTPUT = "{output}"

_FORMAT = 1
_BUILD_TYPE = "urn:gpuforge:build:rocm_jax"


class Entry(NamedTuple):
    """A published wheel."""

    name: str
    sha256: str
    # The hash of all that decides this one wheel.
    key: str
    audit: Dict[str, Any]


class Recipe(NamedTuple):
    """How a run makes its wheels."""

    key: str
    arguments: List[str]
    inputs: Dict[str, str]
    commands: List[List[str]]


class Receipt(NamedTuple):
    recipe: Recipe
    # The SHA-256 of each file that the recipe makes.
    subjects: Dict[str, str]
    wheels: List[Entry]
    # Wheels that other recipes left in the same wheelhouse.
    earlier: List[Entry]


def to_bytes(receipt: Receipt) -> bytes:
    recipe = receipt.recipe
    details = {
        "wheels": [entry._asdict() for entry in receipt.wheels],
        "earlier": [entry._asdict() for entry in receipt.earlier],
    }
    definition = {
        "buildType": _BUILD_TYPE,
        "externalParameters": {"arguments": recipe.arguments},
        "internalParameters": {"format": _FORMAT, "key": recipe.key, "commands": recipe.commands, "details": details},
        "resolvedDependencies": _descriptors(recipe.inputs),
    }
    builder = {"id": "urn:gpuforge", "version": {"gpuforge": __version__}}
    return console.to_json(
        {
            "_type": "https://in-toto.io/Statement/v1",
            "subject": _descriptors(receipt.subjects),
            "predicateType": "https://slsa.dev/provenance/v1",
            "predicate": {"buildDefinition": definition, "runDetails": {"builder": builder}},
        }
    )


def read(path: str) -> Optional[Receipt]:
    text = files.text_if_any(path)
    if text is None:
        return None
    try:
        return _parsed(json.loads(text), path)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise UsageError(f"{path} is not a receipt ({error!r})", "remove it and run again") from None


def _parsed(statement: Any, path: str) -> Receipt:
    definition = statement["predicate"]["buildDefinition"]
    internal = definition["internalParameters"]
    if internal["format"] > _FORMAT:
        raise UsageError(f"{path} has format {internal['format']}, from a newer release", "update gpuforge")
    if definition["buildType"] != _BUILD_TYPE:
        raise UsageError(f"{path} is the receipt of another tool", "pass another --wheelhouse")
    arguments, inputs = definition["externalParameters"]["arguments"], _by_name(definition["resolvedDependencies"])
    wheels, earlier = ([_entry(each) for each in internal["details"][group]] for group in ("wheels", "earlier"))
    recipe = Recipe(internal["key"], arguments, inputs, internal["commands"])
    return Receipt(recipe, _by_name(statement["subject"]), wheels, earlier)


def _entry(stored: Dict[str, Any]) -> Entry:
    if not re.fullmatch(r"[^/\0]+\.whl", stored["name"]):
        raise ValueError(f"{stored['name']} is not the name of a wheel")
    return Entry(stored["name"], stored["sha256"].lower(), stored["key"], dict(stored["audit"]))


def _descriptors(named: Dict[str, str]) -> List[Dict[str, object]]:
    return [{"name": name, "digest": {"sha256": digest}} for name, digest in sorted(named.items())]


def _by_name(descriptors: List[Dict[str, Any]]) -> Dict[str, str]:
    return {each["name"]: each["digest"]["sha256"].lower() for each in descriptors}
