"""The errors that warplens raises."""

from collections.abc import Sequence
from typing import Any, Literal

FaultKind = Literal[
    "assert",
    "bad-branch",
    "bad-descriptor",
    "bad-free",
    "budget",
    "deadlock",
    "misaligned",
    "out-of-bounds",
    "stack-overflow",
    "tensor-memory",
    "trap",
]
"""The causes that stop a launch. Each is also a kind of finding."""


class Error(Exception):
    """The base of every error that warplens raises."""


class InputError(Error):
    """A file or a launch is not valid."""


class HazardError(InputError):
    """A listing was not assembled, because of its `findings`."""

    def __init__(self, message: str, findings: Sequence[Any] = ()) -> None:
        super().__init__(message)
        self.findings = list(findings)


class UnsupportedError(Error):
    """An instruction, or a form of one, is not modelled."""


class KernelFault(Error):
    """A kernel did something that stops a GPU.

    `kind` is a short name for the cause, such as `out-of-bounds`. `address` is the instruction's.
    """

    def __init__(
        self,
        message: str,
        kind: str = "fault",
        address: int = 0,
        block: tuple[int, int, int] = (0, 0, 0),
        thread: tuple[int, int, int] = (0, 0, 0),
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.address = address
        self.block = block
        self.thread = thread


class ArgumentWarning(UserWarning):
    """An argument runs, but may not mean what was intended."""
