"""One recorded step, decoded when it is looked at."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warplens.codegen.state import Use
from warplens.ir.effects import Space, Token
from warplens.machine.convergence import Lanes
from warplens.machine.fragments import lane_values
from warplens.machine.launch import Launch
from warplens.machine.services import NAME_MASK
from warplens.program.arch import WARP_SIZE
from warplens.program.instruction import Instruction
from warplens.program.operands import CARRY, Register
from warplens.tracing.recording import ACCESS_HEADER, PATH_WORDS, Chunk, width, written

_TOKENS = {Token.DIVERGED: "other side", Token.SYNC: "sync point", Token.BREAK: "break point"}
_TOKENS |= {Token.CONTINUE: "continue point", Token.RETURN: "return point"}
_STATES = {Lanes.READY: "ready", Lanes.YIELDED: "yielded", Lanes.SLEEPING: "sleeping"}


class Path(NamedTuple):
    """Lanes that will go on at an address, and why they are not running. Before Volta, an entry of the stack."""

    address: int
    lanes: int
    state: str


class Access(NamedTuple):
    """`addresses` has one for each of `lanes`, and `stored` a row of the bytes that each left in memory."""

    space: Space
    size: int
    lanes: int
    addresses: NDArray[np.uint64]
    stored: NDArray[np.uint8] | None


def is_shown(register: Register) -> bool:
    """Of the condition flags, only the carry."""
    return register.file != "CC" or register == CARRY


class Decoder:
    def __init__(self, launch: Launch) -> None:
        self.launch, self.instructions = launch, launch.executable.instructions
        self.writes = written(launch.executable)
        self.addresses = np.array([instruction.address for instruction in self.instructions])
        self.is_listed = np.array([launch.executable.is_listed(instruction) for instruction in self.instructions])

    def steps(self, chunk: Chunk) -> Iterator["Step"]:
        listed = chunk.entries[self.is_listed[chunk.entries["pc"]]]
        return (Step(self, entry, chunk.words) for entry in listed.tolist())

    def path(self, pc: int, lanes: int, state: int, waits_for: int) -> Path:
        address = self.instructions[min(pc, len(self.instructions) - 1)].address
        if not self.launch.kernel.arch.independent_threads:
            return Path(address, lanes, _TOKENS[Token(state)])
        waits = {Lanes.CONVERGING: f"waiting for B{waits_for}", Lanes.AT_BARRIER: f"at barrier {waits_for & NAME_MASK}"}
        return Path(address, lanes, (_STATES | waits).get(Lanes(state), f"waiting for lanes {waits_for:#010x}"))


class Step:
    """A warp issuing one instruction. The masks have a bit for each lane.

    `active` are the lanes at the instruction, `executed` those of them whose guard held, `taken` those that took a
    direct branch, and `alive` all that had not exited.
    """

    def __init__(self, decoder: Decoder, entry: tuple[int, ...], words: NDArray[np.uint32]) -> None:
        self._decoder, self._words = decoder, words
        self.block, self.warp, self._pc, self.active, self.executed, self.alive, self.taken = entry[:7]
        self._start, self._accesses, self._paths, self._barriers = entry[7:]

    @property
    def _instruction(self) -> Instruction:
        return self._decoder.instructions[self._pc]

    @property
    def address(self) -> int:
        return self._instruction.address

    @property
    def text(self) -> str:
        return self._instruction.text

    @property
    def writes(self) -> dict[str, NDArray[Any]]:
        """The instruction's destinations afterwards, with a word or a truth value for each lane."""
        return {str(r): lane_values(r, words, WARP_SIZE) for r, words in self._registers.items() if is_shown(r)}

    @property
    def paths(self) -> list[Path]:
        """The lanes that are elsewhere, or the reconvergence stack, oldest first. A branch shows in the next step."""
        words = self._words[self._parts[2] :][: PATH_WORDS * self._paths]
        return [self._decoder.path(*path) for path in words.reshape(-1, PATH_WORDS).tolist()]

    @property
    def barriers(self) -> dict[str, int]:
        """The members of each convergence barrier in use."""
        words = self._words[self._parts[2] + PATH_WORDS * self._paths :][: 2 * self._barriers]
        return {f"B{number}": lanes for number, lanes in words.reshape(-1, 2).tolist()}

    def __repr__(self) -> str:
        masks = f"active {self.active:#010x}, executed {self.executed:#010x}"
        return f"<Step of block {self.block}, warp {self.warp}: {self._instruction}, {masks}>"

    @property
    def _memory(self) -> list[Access]:
        return self._parts[0]

    @property
    def _registers(self) -> dict[Register, NDArray[np.uint32]]:
        return self._parts[1]

    @functools.cached_property
    def _parts(self) -> tuple[list[Access], dict[Register, NDArray[np.uint32]], int]:
        words, position, accesses, registers = self._words, self._start, [], {}
        for _ in range(self._accesses):
            space, size, use, lanes = words[position : position + ACCESS_HEADER].tolist()
            stored = -(-size // 4) if use in (Use.STORE, Use.ATOMIC) else 0
            rows = words[position + ACCESS_HEADER :][: lanes.bit_count() * (2 + stored)].reshape(-1, 2 + stored)
            data = rows[:, 2:].copy().view(np.uint8)[:, :size] if stored else None
            accesses.append(Access(Space(space), size, lanes, rows[:, :2].copy().view(np.uint64)[:, 0], data))
            position += ACCESS_HEADER + rows.size
        for register in self._decoder.writes[self._pc]:
            registers[register], position = words[position : position + width(register)], position + width(register)
        return accesses, registers, position
