"""Complete the instructions' source frames with the calls that the line table leaves out."""

import bisect
import functools
import re
from dataclasses import replace

from warplens.program.debug import DebugInfo
from warplens.program.module import Code
from warplens.program.operands import Label
from warplens.program.source import Frames, is_library, own_line

# The compiler's own routines have no source, and a listing leaves them the line of the code before them.
_WITHOUT_SOURCE = re.compile(r"^__\w*$|\$__(?:internal|cuda)_")
_DEEPEST = 64


def with_inlining(code: Code, debug: DebugInfo) -> Code:
    """Add the frames of inlined calls, which a debug build records only in its DWARF."""

    def calls(address: int) -> Frames:
        return tuple(scope.call for scope in reversed(debug.scopes(address)) if scope.call)

    instructions = (
        replace(each, frames=each.frames + calls(each.address)) if len(each.frames) == 1 else each
        for each in code.instructions
    )
    return replace(code, instructions=tuple(instructions)) if debug.functions else code


def with_callers(code: Code) -> Code:
    """Attribute the instructions of a library's function to the user's line that calls it, if only one does."""
    starts = sorted(start for start in code.functions if start)
    if not starts or not any(each.frames for each in code.instructions):
        return code

    def function_of(address: int) -> int:
        position = bisect.bisect(starts, address)
        return starts[position - 1] if position else 0

    own = [
        () if _WITHOUT_SOURCE.search(code.functions.get(function_of(each.address) or -1, "")) else each.frames
        for each in code.instructions
    ]
    sites: dict[int, list[int]] = {}
    for index, instruction in enumerate(code.instructions):
        for target in (operand.address for operand in instruction.form.operands if isinstance(operand, Label)):
            if target in code.functions and target not in (0, function_of(instruction.address)):
                sites.setdefault(target, []).append(index)

    def frames_of(index: int, depth: int) -> Frames:
        if not all(is_library(frame.file) for frame in own[index]):
            return own[index]
        return own[index] + only_caller(function_of(code.instructions[index].address), depth + 1)

    @functools.cache
    def only_caller(function: int, depth: int) -> Frames:
        stacks = [frames_of(index, depth) for index in sites.get(function, ())] if depth < _DEEPEST else []
        return stacks[0] if len(set(map(own_line, stacks))) == 1 else ()

    stacks = ((each, frames_of(index, 0), own[index]) for index, each in enumerate(code.instructions))
    instructions = (replace(each, frames=whole, called_frames=len(whole) - len(part)) for each, whole, part in stacks)
    return replace(code, instructions=tuple(instructions))
