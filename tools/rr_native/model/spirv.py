"""What a SPIR-V module asks of the pipeline that runs it."""

from array import array
from collections.abc import Iterator, Sequence
from typing import NamedTuple

BUFFER, TEXTURE, SURFACE = "storage buffer", "texture", "surface"

# Numbers from the SPIR-V 1.6 specification, section 3.
_MAGIC = (0x07230203).to_bytes(4, "little")
HEADER_WORDS = 5
_NAME, _ENTRY_POINT, TYPE_IMAGE, _TYPE_SAMPLED_IMAGE, _TYPE_STRUCT, TYPE_POINTER = 5, 15, 25, 27, 30, 32
FUNCTION_CALL, VARIABLE, _DECORATE = 57, 59, 71
_BUFFER_BLOCK, _BINDING, _DESCRIPTOR_SET = 3, 33, 34
_UNIFORM_CONSTANT, _UNIFORM, _PUSH_CONSTANT, _STORAGE_BUFFER = 0, 2, 9, 12
_CAPABILITY, _FLOAT8 = 17, 4212
_COMPUTE, _READ_WRITE_IMAGE = 5, 2
_IMAGE_FORMATS = {0: None, 2: "rgba16f", 5: "rgba8_snorm", 7: "rg16f", 9: "r16f"}
_POINTER_OPERANDS = {
    FUNCTION_CALL: slice(3, None),
    60: slice(2, 3),  # OpImageTexelPointer
    61: slice(2, 3),  # OpLoad
    62: slice(0, 1),  # OpStore
    63: slice(0, 2),  # OpCopyMemory
    65: slice(2, 3),  # OpAccessChain
    66: slice(2, 3),  # OpInBoundsAccessChain
    68: slice(2, 3),  # OpArrayLength
    83: slice(2, 3),  # OpCopyObject
}


class Resource(NamedTuple):
    name: str
    descriptor_set: int | None
    binding: int | None
    kind: str
    format: str | None


def is_module(data: bytes) -> bool:
    return data.startswith(_MAGIC) and len(data) >= 4 * HEADER_WORDS and len(data) % 4 == 0


def uses_fp8(data: bytes) -> bool:
    declarations = instructions(data) if is_module(data) else ()
    return any(opcode == _CAPABILITY and _FLOAT8 in operands for opcode, operands in declarations)


def has_compute_main(module: bytes) -> bool:
    entry_points = (operands for opcode, operands in instructions(module) if opcode == _ENTRY_POINT)
    return any(operands[0] == _COMPUTE and _string(operands[2:]) == "main" for operands in entry_points)


def resources(module: bytes) -> list[Resource]:
    """Those of a module that spirv-val has accepted. Vulkan ignores one that no code uses, and so does this."""
    names: dict[int, str] = {}
    decorations: dict[tuple[int, int], int] = {}
    types: dict[int, tuple[int, Sequence[int]]] = {}
    variables: list[Sequence[int]] = []
    used: set[int] = set()
    for opcode, operands in instructions(module):
        if opcode in _POINTER_OPERANDS:
            used.update(operands[_POINTER_OPERANDS[opcode]])
        elif opcode == _NAME:
            names[operands[0]] = _string(operands[1:])
        elif opcode == _DECORATE:
            decorations[operands[0], operands[1]] = operands[-1]
        elif opcode in (TYPE_IMAGE, _TYPE_SAMPLED_IMAGE, _TYPE_STRUCT, TYPE_POINTER):
            types[operands[0]] = opcode, operands
        elif opcode == VARIABLE and operands[2] in (_UNIFORM_CONSTANT, _UNIFORM, _PUSH_CONSTANT, _STORAGE_BUFFER):
            variables.append(operands)

    def resource(pointer: int, variable: int, storage: int) -> Resource:
        pointee = types[pointer][1][2]
        opcode, operands = types.get(pointee, (0, ()))
        kind, format = "descriptor of another kind", None
        if storage == _PUSH_CONSTANT:
            kind = "push constant"
        elif opcode == _TYPE_STRUCT:
            kind = BUFFER if storage == _STORAGE_BUFFER or (pointee, _BUFFER_BLOCK) in decorations else "uniform buffer"
        elif opcode == _TYPE_SAMPLED_IMAGE:
            kind = TEXTURE
        elif opcode == TYPE_IMAGE and operands[6] == _READ_WRITE_IMAGE:
            kind, format = SURFACE, _IMAGE_FORMATS.get(operands[7], f"SPIR-V format {operands[7]}")
        name = names.get(variable) or names.get(pointee) or f"%{variable}"
        descriptor_set, binding = (decorations.get((variable, each)) for each in (_DESCRIPTOR_SET, _BINDING))
        return Resource(name, descriptor_set, binding, kind, format)

    return [resource(*operands[:3]) for operands in variables if operands[1] in used]


def instructions(module: bytes) -> Iterator[tuple[int, "array[int]"]]:
    words = array("I", module)
    position = HEADER_WORDS
    while position < len(words) and words[position] >> 16:  # Only a damaged module has an instruction of no length.
        length, opcode = divmod(words[position], 1 << 16)
        yield opcode, words[position + 1 : position + length]
        position += length


def _string(words: "array[int]") -> str:
    return words.tobytes().partition(b"\0")[0].decode(errors="replace")
