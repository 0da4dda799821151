"""Concurrent kernels as lists of statements, each a few lines of SASS that some of the threads run.

Every thread passes the statements in the same order, a barrier's two sides are in one statement, and a poll gives up
after a few tries. So a program terminates, whichever of its statements are removed.
"""

import re
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

import warplens
from warplens.launch.request import Request

BLOCK_IDS = 128
"""A thread's id is its block's number times this, plus its number in the block."""
MEMORY_BYTES = 8192
SHARED_START = 0x400
_TRIES = 6

# R3 is the thread's id. R10 and UR6 point to the global buffer. R12 and UR16 are the start of the block's own part of
# the cluster's shared memory, and R13 is the high word of generic shared addresses. R20 gathers the loaded values.
_PROLOGUE = """S2R R0, SR_TID.X; S2R R2, SR_CTAID.X; IMAD R3, R2, 0x80, R0; LDC.64 R10, c[0x0][0x210]
    ULDC.64 UR6, c[0x0][0x210]; ULDC.64 UR4, c[0x0][0x208]; S2R R12, SR_CgaCtaId; IMAD R12, R12, 0x1000000, RZ
    R2UR UR16, R12; S2UR UR17, SR_SWINHI; MOV R13, UR17; MOV R20, RZ"""
_EPILOGUE = "LDC.64 R6, c[0x0][0x218]; IMAD.WIDE.U32 R6, R3, 0x4, R6; STG.E desc[UR4][R6.64], R20; EXIT"


class Threads(NamedTuple):
    """The threads whose id has the bits of `first`, apart from the bits in `free`."""

    first: int
    free: int = 0

    @property
    def block(self):
        return self.first // BLOCK_IDS

    @property
    def leader(self):
        return Threads(self.first)


EVERYONE = Threads(0, 0xFFFF)


class Statement(NamedTuple):
    """Instructions, separated by semicolons, that `threads` run. `@` alone marks where a guard may replace a branch.

    `style` is "guard", "branch", or "apart" for a branch after which the lanes do not reconverge. A `poll` repeats
    until it sets P1. `BRA next` goes to the end of the statement.
    """

    threads: Threads
    text: str
    style: str = "branch"
    poll: bool = False


def _split(text):
    return [line.strip() for line in re.split(r"[;\n]", text) if line.strip()]


def _lines(statement, start):
    """Return a statement's instructions, given the index of its first."""
    threads, text, style, poll = statement
    body = _split(text)
    is_guarded = style == "guard" and not poll and any(line.startswith("@ ") for line in body)
    if poll:
        retry = (
            f"@P1 BRA next; NANOSLEEP 0x1; IADD3 R21, R21, 0x1, RZ; ISETP.LT.AND P1, PT, R21, {_TRIES}, PT; @P1 BRA top"
        )
        body = ["MOV R21, RZ", *body, *_split(retry)]
    head = [f"LOP3.LUT R4, R3, {~threads.free & 0xFFFF:#x}, RZ, 0xc0, !PT"]
    head += [f"ISETP.EQ.U32.AND P0, PT, R4, {threads.first:#x}, PT"]
    tail = []
    if threads == EVERYONE:
        head, is_guarded = [], False
    elif not is_guarded:
        head += ["@!P0 BRA next"] if style == "apart" else ["BSSY B0, after", "@!P0 BRA next"]
        tail = [] if style == "apart" else ["BSYNC B0"]
    end = start + len(head) + len(body)
    labels = {"top": start + len(head) + 1, "next": end, "after": end + 1}
    lines = (re.sub(r"^@ ", "@P0 " if is_guarded else "", line) for line in head + body + tail)
    return [re.sub(r"\b(top|next|after)$", lambda found: hex(16 * labels[found[0]]), line) for line in lines]


@dataclass(frozen=True)
class Program:
    """A kernel for sm_90 and its launch. Unless it `is_listing`, it stands for a cubin, whose lanes are independent."""

    statements: tuple[Statement, ...]
    blocks: int = 2
    threads: int = 64
    cluster: int = 1
    schedule: int | None = None
    is_listing: bool = False

    def listing(self):
        lines = _split(_PROLOGUE)
        for statement in self.statements:
            lines += _lines(statement, len(lines))
        lines += _split(_EPILOGUE)
        return "".join(f"/*{16 * index:04x}*/ {line} ;\n" for index, line in enumerate(lines))

    def kernel(self):
        kernel = warplens.loads(self.listing(), "sm_90").values()[0]
        if not self.is_listing:
            kernel.internal.info = replace(kernel.internal.info, image=b"")
        return kernel

    def request(self):
        """Return a launch on fresh buffers. It is cooperative, so that all blocks run together from the start."""
        args = [np.zeros(MEMORY_BYTES // 4, np.uint32), np.zeros(self.blocks * BLOCK_IDS, np.uint32)]
        options = {"cluster": self.cluster if self.cluster > 1 else None, "schedule": self.schedule}
        return Request(self.blocks, self.threads, args, SHARED_START + MEMORY_BYTES, True, 1, **options)

    def __str__(self):
        launch = ", ".join(f"{name}={value}" for name, value in vars(self).items() if name != "statements")
        return f"// {launch}\n{self.listing()}"
