"""What d4r's loader demands of a model's files."""

from collections.abc import Sequence
from pathlib import Path

from rr_native.model.manifest import TEMPLATE_SIZES, Manifest

MAX_FILE_BYTES = 256 << 20


def listing(title: str, problems: Sequence[str]) -> str:
    return "\n  - ".join([f"{title}:", *(problem.replace("\n", "\n    ") for problem in problems)])


def file_problems(model: Path, manifest: Manifest) -> list[str]:
    problems = [problem for name in manifest.files if (problem := size_problem(model / name))]
    for stage, name in manifest.templates.items():
        if not size_problem(model / name) and (size := (model / name).stat().st_size) != TEMPLATE_SIZES[stage]:
            problems.append(
                f"{model / name} has {size} bytes, and the {stage} template must have {TEMPLATE_SIZES[stage]}"
            )
    return problems


def size_problem(file: Path) -> str | None:
    if not file.is_file():
        return f"{file} is missing"
    if not 0 < file.stat().st_size <= MAX_FILE_BYTES:
        return f"{file} is empty or larger than the loader's limit of {MAX_FILE_BYTES >> 20} MiB"
    return None
