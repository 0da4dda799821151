"""Recorded steps, which are decoded only when they are inspected."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warplens.ir.effects import Space, Token
from warplens.launch.arguments.fragments import lane_values
from warplens.launch.launch import Launch
from warplens.program.arch import WARP_SIZE
from warplens.program.operands import CARRY, Register
from warplens.runtime.control.convergence import PathState
from warplens.runtime.control.services import NAME_MASK
from warplens.runtime.state import Use
from warplens.tracing.recording import ACCESS_HEADER, ENTRY_FIELDS, PATH_WORDS, Chunk, width, written

_TOKENS = {Token.DIVERGED: "other side", Token.SYNC: "sync point", Token.BREAK: "break point"}
_TOKENS |= {Token.CONTINUE: "continue point", Token.RETURN: "return point"}
_STATES = {PathState.READY: "ready", PathState.YIELDED: "yielded", PathState.SLEEPING: "sleeping"}


class Path(NamedTuple):
    """Inactive lanes, the address at which they will resume, and why they wait. Before Volta, an entry of the stack."""

    address: int
    lanes: int
    state: str


class RecordedAccess(NamedTuple):
    """A memory access. For each of its `lanes`, it has an address and a row of the bytes that were `stored`, if any."""

    space: Space
    size: int
    lanes: int
    addresses: NDArray[np.uint64]
    stored: NDArray[np.uint8] | None


def is_shown(register: Register) -> bool:
    """Whether users see a register. The only condition flag that they see is the carry."""
    return register.file != "CC" or register == CARRY


class StepDecoder:
    """The tables that are needed to decode the steps of one launch."""

    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.instructions = launch.executable.instructions
        self.writes = written(launch.executable)
        self.addresses = np.array([instruction.address for instruction in self.instructions])
        self.is_listed = np.array([launch.executable.is_listed(instruction) for instruction in self.instructions])

    def steps(self, chunk: Chunk) -> Iterator["Step"]:
        """Return a chunk's steps, leaving out those of the instructions that warplens has added to the kernel."""
        listed = chunk.entries[self.is_listed[chunk.entries["pc"]]]
        return (Step(self, entry, chunk.words) for entry in listed.tolist())

    def path(self, pc: int, lanes: int, state: int, waits_for: int) -> Path:
        """Convert the recorded words of a path."""
        address = self.instructions[min(pc, len(self.instructions) - 1)].address
        if not self.launch.kernel.arch.independent_threads:
            return Path(address, lanes, _TOKENS[Token(state)])
        waits = {
            PathState.CONVERGING: f"waiting for B{waits_for}",
            PathState.AT_BARRIER: f"at barrier {waits_for & NAME_MASK}",
        }
        return Path(address, lanes, (_STATES | waits).get(PathState(state), f"waiting for lanes {waits_for:#010x}"))


class StepDetails:
    """The decoded details of a step. `tracing.recording` describes the order of their words."""

    def __init__(self, decoder: StepDecoder, entry: tuple[int, ...], words: NDArray[np.uint32]) -> None:
        fields = dict(zip(ENTRY_FIELDS, entry, strict=True))
        self.decoder = decoder
        self.pc = fields["pc"]
        self.instruction = decoder.instructions[self.pc]
        self._words = words
        self._position = fields["start"]
        self.accesses = [self._take_access() for _ in range(fields["accesses"])]
        self.registers = {register: self._take(width(register)) for register in decoder.writes[self.pc]}
        self.paths = self._take(PATH_WORDS * fields["paths"]).reshape(-1, PATH_WORDS)
        self.barriers = self._take(2 * fields["barriers"]).reshape(-1, 2)

    def _take(self, count: int) -> NDArray[np.uint32]:
        self._position += count
        return self._words[self._position - count : self._position]

    def _take_access(self) -> RecordedAccess:
        space, size, use, lanes = self._take(ACCESS_HEADER).tolist()
        stored_words = -(-size // 4) if use in (Use.STORE, Use.ATOMIC) else 0
        rows = self._take(lanes.bit_count() * (2 + stored_words)).reshape(-1, 2 + stored_words)
        addresses = rows[:, :2].copy().view(np.uint64)[:, 0]
        stored = rows[:, 2:].copy().view(np.uint8)[:, :size] if stored_words else None
        return RecordedAccess(Space(space), size, lanes, addresses, stored)


class Step:
    """The issue of one instruction by a warp. The masks have a bit for each lane.

    `active` has the lanes at the instruction, `executed` those of them whose guard held, `taken` those that took a
    direct branch, and `alive` all that had not exited.
    """

    def __init__(self, decoder: StepDecoder, entry: tuple[int, ...], words: NDArray[np.uint32]) -> None:
        self._decoder = decoder
        self._entry = entry
        self._words = words
        self.block, self.warp, self._pc, self.active, self.executed, self.alive, self.taken = entry[:7]

    @functools.cached_property
    def internal(self) -> StepDetails:
        return StepDetails(self._decoder, self._entry, self._words)

    @property
    def address(self) -> int:
        return self._decoder.instructions[self._pc].address

    @property
    def text(self) -> str:
        return self._decoder.instructions[self._pc].text

    @property
    def writes(self) -> dict[str, NDArray[Any]]:
        """The values of the instruction's destinations afterwards, as a word or a truth value for each lane."""
        registers = self.internal.registers
        return {str(r): lane_values(r, words, WARP_SIZE) for r, words in registers.items() if is_shown(r)}

    @property
    def paths(self) -> list[Path]:
        """The inactive lanes, or the reconvergence stack, oldest first.

        The effect of a branch shows in the next step.
        """
        return [self._decoder.path(*path) for path in self.internal.paths.tolist()]

    @property
    def barriers(self) -> dict[str, int]:
        """The members of each convergence barrier in use."""
        return {f"B{number}": lanes for number, lanes in self.internal.barriers.tolist()}

    def __repr__(self) -> str:
        masks = f"active {self.active:#010x}, executed {self.executed:#010x}"
        return f"<Step of block {self.block}, warp {self.warp}: {self.internal.instruction}, {masks}>"
