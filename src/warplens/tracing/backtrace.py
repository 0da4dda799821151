"""A lane's call stack, including the inlined functions."""

from collections.abc import Iterator
from typing import NamedTuple

from warplens.program.debug import Scope
from warplens.program.instruction import Instruction
from warplens.program.module import KernelInfo
from warplens.program.names import shortened, split_signature
from warplens.program.source import SourceLine
from warplens.readers.names import demangle
from warplens.tracing.history import History


class Frame(NamedTuple):
    """One frame of a call stack. `function` is empty for a function that was inlined in a build without `-G`."""

    function: str
    source: SourceLine | None
    address: int
    inlined: bool


class Activation(NamedTuple):
    """A frame, with what is needed to read its variables.

    `moment` is the last point in the history at which the registers belonged to this frame, and `call` is the moment of
    the call that created it. `scopes` are its function's scopes around the address, outermost first.
    """

    frame: Frame
    moment: int
    call: int | None
    scopes: tuple[Scope, ...]


def activations(history: History, moment: int, pc: int, calls: list[int]) -> list[Activation]:
    """Return the frames at `pc`, innermost first. `calls` has the moments of the calls that have not returned."""
    kernel = history.launch.kernel
    pcs = [pc, *(int(history.entries["pc"][call]) for call in calls)]
    return [
        Activation(frame, at, call, scopes)
        for at, index, call in zip([moment, *calls], pcs, [*calls, None], strict=True)
        for frame, scopes in _frames(kernel, history.decoder.instructions[index])
    ]


def _frames(kernel: KernelInfo, instruction: Instruction) -> Iterator[tuple[Frame, tuple[Scope, ...]]]:
    """Yield the frames of one instruction, innermost first: any inlined functions, then the one that contains them."""
    functions: list[list[Scope]] = []
    for scope in kernel.debug.scopes(instruction.address):
        functions += [[]] if scope.function or not functions else []
        functions[-1].append(scope)
    lines: list[SourceLine | None] = list(instruction.frames[: len(instruction.frames) - instruction.called_frames])
    if functions:
        lines = [*(lines[:1] or [None]), *(scopes[0].call for scopes in functions[:0:-1])]
        for line, scopes in zip(lines, reversed(functions), strict=True):
            yield Frame(scopes[0].function, line, instruction.address, scopes is not functions[0]), tuple(scopes)
        return
    for line in lines[:-1]:
        yield Frame("", line, instruction.address, inlined=True), ()
    yield Frame(_function_at(kernel, instruction.address), lines[-1] if lines else None, instruction.address, False), ()


def _function_at(kernel: KernelInfo, address: int) -> str:
    """Return the short name of the function whose code contains an address."""
    start = max((start for start in kernel.code.functions if 0 < start <= address), default=None)
    signature = kernel.signature if start is None else demangle(kernel.code.functions[start].rpartition("$")[2])
    return shortened(split_signature(signature)[0])
