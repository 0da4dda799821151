"""The options that every launch takes, whichever method of `Kernel` makes it. docs/api.md describes them too."""

import difflib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict

from warplens.errors import InputError
from warplens.launch.request import Request

Sizes = int | Sequence[int]
"""The size of a grid, a block or a cluster: one number, or up to three."""
Positional = int | bool | None
"""After a launch's arguments, `shared_mem`, `cooperative` and `threads` may be given by position, in that order."""


class LaunchOptions(TypedDict, total=False):
    shared_mem: int
    """Bytes of dynamic shared memory."""
    cooperative: bool
    """Keep all blocks running, so that the grid can synchronize."""
    threads: int | None
    """Host threads; all cores by default. With 1, a run is deterministic."""
    cluster: Sizes | None
    """Blocks in a cluster, if the kernel does not fix that."""
    max_instructions: int | None
    """A budget of warp instructions. Going past it is a fault."""
    stack_size: int | None
    """Bytes of stack for each thread, for deep recursion or a large `alloca`."""
    constants: Mapping[int, Any]
    """The data of constant banks, by their numbers, for a listing that reads them."""
    registers: Mapping[str, Any] | None
    """The initial registers of a fragment, by their names."""
    schedule: int | None
    """The seed of a random order of warps, from 1 up."""
    output: Callable[[str], object] | None
    """Called with the text of device `printf`. By default that goes to standard output."""
    progress: Callable[[int, int, int], None] | None
    """Called now and then with the blocks finished, all blocks, and the warp instructions so far."""


_NAMES = tuple(LaunchOptions.__annotations__)
_POSITIONAL = _NAMES[:3]


def request_for(
    grid: Sizes | None, block: Sizes | None, args: Sequence[object], more: Sequence[Positional], options: LaunchOptions
) -> Request:
    """Bind a method's arguments to a request. Their values are checked later, against the kernel."""
    if len(more) > len(_POSITIONAL):
        raise InputError(f"only {', '.join(_POSITIONAL)} can follow the arguments by position; give the rest by name")
    named: dict[str, Any] = dict(zip(_POSITIONAL, more, strict=False))
    for name, value in options.items():
        if name not in _NAMES:
            close = difflib.get_close_matches(name, _NAMES, 1)
            hint = f"did you mean {close[0]!r}?" if close else f"every launch takes {', '.join(_NAMES)}"
            raise InputError(f"there is no keyword {name!r}; {hint}")
        if name in named:
            raise InputError(f"{name} is given both by position and by name")
        named[name] = value
    return Request(grid, block, args, **named)
