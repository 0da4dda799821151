"""Compare watching on several threads with watching on one, on random grids whose blocks are mostly independent.

Each block goes through the rounds of `tiles` in a part of memory of its own. About half of the programs are then
damaged, often in a single block, so that the tentative run has to notice that and be undone.
"""

import contextlib
import struct
from collections import Counter
from dataclasses import replace
from unittest import mock

import numpy as np

from oracle import comparison, tiles
from oracle.programs import BLOCK_IDS, EVERYONE, MEMORY_BYTES, SHARED_START, Program, Statement, Threads
from warplens.checks.dynamic import parallel
from warplens.launch import pool, tentative
from warplens.launch.memory.address_space import Buffer, MappedPart, ResidentArguments
from warplens.launch.memory.definedness import Definedness
from warplens.launch.request import Request
from warplens.program.addresses import WINDOW_BITS, Window

_STRIDE = 3 * MEMORY_BYTES + 16  # Neighbouring blocks share chunks and pages of the bitmaps.
_LAST_BYTES = _STRIDE - 16
outcomes = Counter()
"""How many tentative runs were committed, and how many undone."""


class _Writer(tiles.Writer):
    def __init__(self, seed):
        super().__init__(seed)
        self.blocks, self.cluster = self.pick((3, 1), (5, 1), (9, 1), (8, 2))
        self.stride = _STRIDE

    def single_access(self, threads, block, offset, text):
        """Return an access by some threads to an offset in the part of a block, which is a register or a number."""
        address = f"MOV R5, {block}; IMAD.WIDE.U32 R6, R5, {_STRIDE:#x}, R10; MOV R16, RZ"
        return Statement(threads, f"{address}; {text.format(f'desc[UR4][R6.64+{offset:#x}]')}; IADD3 R20, R20, R16, RZ")

    def bulk_store(self):
        """Return a round in which each block's first thread has the copy unit store to the end of the block's part."""
        address = f"IMAD.WIDE.U32 R6, R2, {_STRIDE:#x}, R10; IADD3 R6, R6, {_LAST_BYTES:#x}, RZ"
        fill = f"MOV R16, R3; MOV R17, R3; MOV R18, R3; MOV R19, R3; STS.128 [{SHARED_START + 0x1F00:#x}], R16"
        source = f"UIADD3 UR8, UR16, {SHARED_START + 0x1F00:#x}, URZ; UMOV UR12, 0x1"
        copy = f"{address}; R2UR UR10, R6; R2UR UR11, R7; {source}; UBLKCP.G.S [UR10], [UR8], UR12"
        wait = "UTMACMDFLUSH; DEPBAR.LE SB0, 0x0; CCTL.IVALL"
        return Statement(Threads(0, 0xFF80), f"{fill}; FENCE.VIEW.ASYNC.S; {copy}; {wait}")

    def stray(self):
        """Return something that one thread does, which is wrong in many programs and harmless in others."""
        thread = Threads(self.random.randrange(self.blocks) * BLOCK_IDS + self.random.randrange(self.threads))
        block = hex(self.pick(*range(self.blocks), *range(self.blocks), self.blocks + 1))
        offset = self.pick(0, 0, 2048, 4096, 6144, _LAST_BYTES) + self.pick(0, 0, 1, 4, 12)
        accesses = ("LDG.E.U8 R16, {}", "STG.E.U8 {}, R3", "STG.E.U8 {}, RZ", "STG.E.U8 {}, R30")
        return self.single_access(thread, block, offset, self.pick(*accesses, "LDS.U8 R16, [0x2200]"))

    def meeting(self):
        """Return accesses by two blocks to the same word, which nothing else uses. They may be to different bytes."""
        owner = hex(self.random.randrange(self.blocks))
        word = self.random.randrange(MEMORY_BYTES, _LAST_BYTES, 4)
        accesses = ("LDG.E.U8 R16, {}", "STG.E.U8 {}, R3", "STG.E.U8 {}, R3")
        return [
            self.single_access(
                Threads(block * BLOCK_IDS + 1), owner, word + self.pick(0, 0, 0, 1), self.pick(*accesses)
            )
            for block in self.random.sample(range(self.blocks), 2)
        ]

    def program(self):
        rounds = [self.pick(*[self.exchange] * 4, self.pipeline) for _ in range(self.pick(1, 2))]
        statements = [statement for each in rounds for statement in each()]
        statements += [self.bulk_store()] * self.pick(0, 0, 1)
        statements += self.meeting() * self.pick(0, 1)
        for _ in range(self.pick(0, 0, 1, 2)):
            statements.insert(self.random.randrange(len(statements) + 1), self.stray())
        if self.pick(True, *[False] * 5):
            self.damage(statements)
        statements += [Statement(EVERYONE, "BAR.SYNC.DEFER_BLOCKING 0x0")]
        return Program(tuple(statements), self.blocks, self.threads, self.cluster)


def generate(seed):
    """Return the program of a seed."""
    return _Writer(seed).program()


GENERATORS = {"grids": generate, **comparison.GENERATORS}


@contextlib.contextmanager
def forced(has_helpers, first_pause=-1):
    """Make every launch that may do so try three workers, after `first_pause` instructions.

    Helpers would wake too late for a small launch. So without them, the main thread runs the workers in turn, a round
    at a time.
    """
    attempt = parallel._attempt

    def counted(*arguments):
        outcomes["committed" if (is_valid := attempt(*arguments)) else "undone"] += 1
        return is_valid

    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.multiple(parallel, FIRST_PAUSE=first_pause, _attempt=counted, _serial=set()))
        stack.enter_context(mock.patch.object(tentative, "useful_threads", lambda run: 3))
        if not has_helpers:
            stack.enter_context(mock.patch.object(pool.ThreadPool, "lend", lambda *arguments: False))
            stack.enter_context(mock.patch.object(tentative.TentativeRun, "_interval", lambda *arguments: 1))
        yield


def _arguments(program, seed):
    """Return two buffers of random bytes. Some are followed as a program's are, with undefined parts or in segments."""
    random = np.random.default_rng(seed)
    sizes = max(program.blocks * _STRIDE, MEMORY_BYTES), 4 * program.blocks * BLOCK_IDS
    arrays = [random.integers(0, 256, size, np.uint8) * np.uint8(seed % 5 > 0) for size in sizes]
    if seed % 2:
        return arrays, arrays
    buffers = []
    for number, array in enumerate(arrays):
        definedness = Definedness(array.size, is_defined=not number)
        for start in random.integers(0, array.size - 64, 20) if seed % 8 == 0 else ():
            definedness.set(int(start), 64, is_defined=False)
        parts = (MappedPart(0, 100, False), MappedPart(100, array.size, True)) if seed % 14 == 0 else None
        address = Window.FIRST_BUFFER + 2 * number << WINDOW_BITS
        buffers.append(Buffer(f"buffer {number}", address, array, definedness, parts=parts))
    arguments = ResidentArguments(struct.pack("<2Q", *(each.address for each in buffers)), buffers)
    arguments.is_followed = True
    return arguments, [
        *arrays,
        *(each.definedness.bitmap for each in buffers),
        *(each.definedness.details for each in buffers),
    ]


def _outcome(kernel, program, seed, threads):
    """Return all that a watched run leaves: its findings, its count of instructions, its footprints and its memory."""
    arguments, arrays = _arguments(program, seed)
    request = Request(program.blocks, program.threads, arguments, SHARED_START + MEMORY_BYTES, threads=threads)
    findings, instructions, [effects] = kernel.internal.watch(replace(request, cluster=program.request().cluster))
    footprints = {window: (each.first, each.marks.tobytes()) for window, each in effects.footprints.items()}
    return findings, instructions, footprints, effects.passed_on, [array.tobytes() for array in arrays]


def is_same_in_parallel(program, seed):
    """Whether several threads leave exactly what one does, however the blocks are shared out.

    A kernel with atomics is tried too, although a real launch of it would not be.
    """
    kernel = program.kernel()
    expected = _outcome(kernel, program, seed, 1)
    outcomes["with findings"] += any(finding.thread for finding in expected[0])
    for has_helpers, first_pause in ((False, -1), (False, 1), (True, 1)):
        with forced(has_helpers, first_pause), mock.patch.object(parallel, "_may_be_independent", bool):
            if _outcome(kernel, program, seed, 3) != expected:
                return False
    return True
