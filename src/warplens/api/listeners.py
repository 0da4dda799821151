"""The listeners that are told of each launch of a program, before the launch runs."""

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple, Protocol

from warplens.api.loaded import LoadedKernel
from warplens.launch.request import Request

Tensors = Mapping[int, Sequence[tuple[int, int]]]
"""For each allocation that a library's allocator has divided up, the address and the size of each tensor in it.

The list is empty if the tensors are not known.
"""
NO_TENSORS: Tensors = MappingProxyType({})


class PendingLaunch(NamedTuple):
    """A launch that is about to run. The arguments of its request are `ResidentArguments`."""

    kernel: LoadedKernel
    request: Request
    tensors: Tensors = NO_TENSORS


class Listener(Protocol):
    def expect(self, kernel: LoadedKernel, wait: Callable[[], None]) -> Callable[[PendingLaunch], None] | None:
        """Note that a launch was submitted. Return a function to call just before it runs, if it is wanted.

        `wait` returns once the launch has run.
        """

    def note_library_call(self, name: str) -> None:
        """Take note of a call that a stand-in for a library serves, and that therefore launches no kernel."""


active: list[Listener] = []


def expect(kernel: LoadedKernel, wait: Callable[[], None]) -> list[Callable[[PendingLaunch], None]]:
    """Tell all listeners that a launch was submitted, and return the functions to call just before it runs."""
    return [receiver for listener in list(active) if (receiver := listener.expect(kernel, wait))]
