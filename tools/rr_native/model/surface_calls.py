"""The one fault that d4r's own translated shaders have. d4r does not validate them, and runs them as they are.

d4r's translator stores to a surface through a function whose image parameter has no format. glslang compiles a call
with a formatted image as it stands, and spirv-val stops at the mismatch. So that it can judge all the rest of such a
shader, it is shown a copy without those calls.
"""

from array import array
from collections.abc import Sequence

from rr_native.model import spirv

COMPLAINT = "OpFunctionCall Argument"

_TYPE_VOID, _TYPE_FUNCTION, _FUNCTION = 19, 33, 54
_FORMAT_OPERAND, _NO_FORMAT = 7, 0


def without(module: bytes) -> bytes:
    """`module`, which spirv-val could parse, less each call that passes a formatted image for an unformatted one."""
    listed = list(spirv.instructions(module))

    def by_id(wanted: int, position: int = 0) -> dict[int, Sequence[int]]:
        return {operands[position]: operands for opcode, operands in listed if opcode == wanted}

    images, signatures, voids = map(by_id, (spirv.TYPE_IMAGE, _TYPE_FUNCTION, _TYPE_VOID))
    # The image type behind each pointer type, and behind each variable.
    behind = {pointer: images.get(operands[2], ()) for pointer, operands in by_id(spirv.TYPE_POINTER).items()}
    behind |= {variable: behind.get(operands[0], ()) for variable, operands in by_id(spirv.VARIABLE, 1).items()}
    functions = by_id(_FUNCTION, 1)

    def drops_format(argument: int, parameter: int) -> bool:
        given, taken = behind.get(argument, ()), behind.get(parameter, ())
        is_alike = bool(given and taken) and given[1:_FORMAT_OPERAND] == taken[1:_FORMAT_OPERAND]
        return is_alike and given[_FORMAT_OPERAND] != taken[_FORMAT_OPERAND] == _NO_FORMAT

    def is_such_a_call(result_type: int, _result: int, callee: int, *arguments: int) -> bool:
        parameters = signatures.get(functions[callee][3], ())[2:] if callee in functions else ()
        return result_type in voids and any(map(drops_format, arguments, parameters))

    words = array("I", module[: 4 * spirv.HEADER_WORDS])
    for opcode, operands in listed:
        if opcode != spirv.FUNCTION_CALL or not is_such_a_call(*operands):
            words.extend([(len(operands) + 1) << 16 | opcode, *operands])
    return words.tobytes()
