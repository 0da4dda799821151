"""Number the variables whose bounds are known: those of a module, and the local ones of a debug build."""

from collections.abc import Iterator
from typing import NamedTuple

from warplens.ir.effects import Space
from warplens.program.addresses import Window
from warplens.program.debug import Scope, Storage
from warplens.program.module import KernelInfo

_LONGEST_STALL = 15


class BoundedVariable(NamedTuple):
    """A variable in global, constant or local memory. `number` is its position among the `bounded_variables`.

    `place` is a module variable's address as the reader gave it. For a local variable it is the offset from the stack
    pointer that its function was called with, and `function` has that function's addresses.
    """

    number: int
    name: str
    size: int
    space: Space
    place: int
    function: range = range(0)


def is_debug_build(kernel: KernelInfo) -> bool:
    """Return whether a kernel was built with `-G` and without optimization.

    Such code waits after every instruction: by draining, or in some versions of the compiler by the longest stall.
    """
    controls = [instruction.control for instruction in kernel.code.instructions[:2]]
    return all(control and (control.drains or control.stall == _LONGEST_STALL) for control in controls)


def bounded_variables(kernel: KernelInfo) -> list[BoundedVariable]:
    """List a kernel's variables, in an order that depends only on its cubin."""
    found: list[BoundedVariable] = []
    for name, each in kernel.data.variables.items() if kernel.data else ():
        space = Space.CONSTANT if each.window == Window.USER_CONSTANTS else Space.GLOBAL
        found.append(BoundedVariable(len(found), name, each.size, space, Window(each.window).address + each.offset))
    for function in kernel.debug.functions if is_debug_build(kernel) else ():
        for name, size, offset in _in_frame(function):
            found.append(BoundedVariable(len(found), name, size, Space.LOCAL, offset, function.addresses))
    return found


def _in_frame(scope: Scope) -> Iterator[tuple[str, int, int]]:
    """Yield the name, the size and the offset of each variable that a scope or an inner one keeps in the frame."""
    for variable in scope.variables:
        for offset in sorted({each.offset for each in variable.locations if each.storage is Storage.FRAME}):
            yield variable.name, variable.type.size, offset
    for inner in scope.inner:
        yield from _in_frame(inner)
