"""An instruction and its control word."""

import functools
from dataclasses import dataclass, field
from typing import NamedTuple

from warplens.program.operands import Operand, RegisterOperand
from warplens.program.source import Frames, SourceLine, own_line

SCOREBOARDS = 6
_NO_SCOREBOARD = 7


class ControlWord(NamedTuple):
    """The scheduling information that the compiler attaches to an instruction, from Maxwell on."""

    stall: int
    yields: bool
    write_scoreboard: int | None
    read_scoreboard: int | None
    wait_mask: int

    @staticmethod
    @functools.lru_cache(maxsize=1 << 12)
    def decode(bits: int) -> "ControlWord":
        """Unpack the low 17 bits of a control word. The yield flag is stored inverted."""
        write = bits >> 5 & 7
        read = bits >> 8 & 7
        return ControlWord(
            stall=bits & 15,
            yields=not bits >> 4 & 1,
            write_scoreboard=None if write == _NO_SCOREBOARD else write,
            read_scoreboard=None if read == _NO_SCOREBOARD else read,
            wait_mask=bits >> 11 & 63,
        )

    def encode(self) -> int:
        write, read = (
            _NO_SCOREBOARD if each is None else each for each in (self.write_scoreboard, self.read_scoreboard)
        )
        return self.stall | (not self.yields) << 4 | write << 5 | read << 8 | self.wait_mask << 11

    @property
    def is_damaged(self) -> bool:
        """Whether a field has the one value that is neither a scoreboard nor the lack of one."""
        return SCOREBOARDS in (self.write_scoreboard, self.read_scoreboard)

    @property
    def awaited(self) -> list[int]:
        """The scoreboards in the wait mask."""
        return [board for board in range(SCOREBOARDS) if self.wait_mask >> board & 1] if self.wait_mask else []

    @property
    def drains(self) -> bool:
        """Whether the warp waits until this instruction has finished.

        A stall of zero with the yield flag asks for that. Debug builds use it.
        """
        return self.stall == 0 and self.yields

    def __str__(self) -> str:
        waits = "".join(str(i) if self.wait_mask >> i & 1 else "-" for i in range(SCOREBOARDS))
        read, write = ("-" if board is None else board for board in (self.read_scoreboard, self.write_scoreboard))
        return f"[B{waits}:R{read}:W{write}:{'Y' if self.yields else '-'}:S{self.stall:02}]"


class Form(NamedTuple):
    """The parts of an instruction that decide what it computes: everything but its address and its scheduling."""

    guard: RegisterOperand | None
    opcode: str
    modifiers: tuple[str, ...]
    operands: tuple[Operand, ...]


UNSCHEDULED = ControlWord(1, False, None, None, 0)
"""The control word of an instruction that warplens adds to a kernel, or that has not been scheduled yet."""


@dataclass(frozen=True, slots=True)
class Instruction:
    """One machine instruction, with what the input says about it.

    `hint` is Kepler's scheduling byte. `targets` are the addresses that an indirect branch may go to, if the input
    gives them. `members` is the member mask that the source gave a collective, if the cubin has kept it. `encoding` is
    the instruction's bits, if the input gives them all. `reuse` has the positions of the operands that are cached for
    the next instruction. `symbolic` is the text as it was listed, if `text` has an address in place of a name.

    `frames` is the source line, followed by the calls that lead to it. The last `called_frames` of them are not inlined
    calls: they belong to the only line that calls this instruction's function.

    `used_bytes` is a mask of the bytes that the program uses of a load, if the compiler has widened it.
    """

    address: int
    text: str
    form: Form
    control: ControlWord | None = None
    hint: int | None = None
    frames: Frames = ()
    targets: tuple[int, ...] = ()
    spill: bool = False
    members: str | None = None
    encoding: int | None = None
    reuse: tuple[int, ...] = ()
    called_frames: int = 0
    used_bytes: int | None = field(default=None, compare=False)
    symbolic: str | None = field(default=None, compare=False)

    @property
    def source(self) -> SourceLine | None:
        """The innermost source line that is in the user's own code and not in a library's header."""
        return own_line(self.frames)

    def __str__(self) -> str:
        return f"`{self.text}` at {self.address:#x}"
