"""Moves, selections, and reads of special registers."""

from collections.abc import Callable
from typing import NamedTuple

from warplens.ir import warp
from warplens.ir.types import U32, U64
from warplens.ir.values import Value, high_word, low_word, number, pair, select
from warplens.ir.warp import LANE, State
from warplens.isa.floating import read_single
from warplens.isa.operation import NotModelled, Operation
from warplens.isa.registry import instruction
from warplens.isa.traits import Trait, Unit
from warplens.program.addresses import Window
from warplens.program.arch import SHARED_GRANULE
from warplens.program.operands import CARRY, OVERFLOW, SIGN, ZERO_FLAG, Register


@instruction("MOV", "MOV32I", unit=Unit.ALU)
@instruction("UMOV", unit=Unit.UNIFORM_MOVE, since=75)
def move(op: Operation) -> None:
    """Copy a value."""
    op.allow("SPILL")
    if len(op) == 3 and op.immediate(2) != 0xF:
        raise op[2].refuse("0xf, all lanes of a quad")
    op.write(0, op.read_plain(1, U64 if op.has("64") else U32))


@instruction("SEL", unit=Unit.ALU)
@instruction("USEL", unit=Unit.UNIFORM, since=75)
def select_word(op: Operation) -> None:
    """Take the first value if the predicate holds, else the second."""
    type = U64 if op.has("64") else U32
    op.write(0, select(op.predicate(3), op.read_plain(1, type), op.read_plain(2, type)))


@instruction("FSEL", unit=Unit.ALU, since=70)
@instruction("UFSEL", unit=Unit.UNIFORM, since=120)
def select_float(op: Operation) -> None:
    """Take the first float if the predicate holds, else the second. A NaN keeps its bits."""
    op.require_exact(2)
    flush = op.has("FTZ")
    op.write(0, select(op.predicate(3), read_single(op, 1, flush), read_single(op, 2, flush)))


def _packed_bits(op: Operation, name: int, mask: int) -> list[tuple[int, Register]]:
    """List the predicates or flags that a mask selects from the group which an operand names, with their bits."""
    groups = {"PR": [Register("P", i) for i in range(7)], "UPR": [Register("UP", i) for i in range(7)]}
    groups["CC"] = [ZERO_FLAG, SIGN, CARRY, OVERFLOW]
    if (chosen := op.name(name)) not in groups:
        raise op[name].refuse(", ".join(groups))
    return [(bit, register) for bit, register in enumerate(groups[chosen]) if mask >> bit & 1]


_BYTES = {f"B{i}": 8 * i for i in range(4)} | {"H0": 0, "H1": 16}


@instruction("P2R", unit=Unit.PREDICATE_PACKING, traits=Trait.SAVES_PREDICATES)
@instruction("UP2UR", unit=Unit.UNIFORM, since=75)
def predicates_to_register(op: Operation) -> None:
    """Pack the predicates that a mask chooses into one byte of a word, keeping its other bits."""
    shift = op.choose(_BYTES, 0)
    mask = op.immediate(3) & 0xFF if len(op) > 2 else 0xFF
    word = op.read(2, U32) & ~(mask << shift) if len(op) > 2 else number(U32, 0)
    for bit, register in _packed_bits(op, 1, mask):
        word |= op.get(register).to(U32) << shift + bit
    op.write(0, word)


@instruction("R2P", unit=Unit.PREDICATE_PACKING, traits=Trait.RESTORES_PREDICATES)
@instruction("UR2UP", unit=Unit.UNIFORM, since=75)
def register_to_predicates(op: Operation) -> None:
    """Set the predicates that a mask chooses from the bits of one byte of a word."""
    word = op.read(1, U32)
    shift = _BYTES[op[1].take_suffix(*_BYTES) or "B0"]
    for bit, register in _packed_bits(op, 0, op.immediate(2) if len(op) > 2 else 0xFF):
        op.set(register, word.bit(shift + bit))


@instruction("R2UR", unit=Unit.TO_UNIFORM, since=75)
def register_to_uniform(op: Operation) -> None:
    """Copy a register of the lowest executing lane to a uniform one.

    A leading predicate says in each lane whether its own value is another; with `.OR`, it also stays set if it was.
    """
    results = op.take_predicates(0, most=1)
    value = op.read(1, U32)
    op.allow("BROADCAST", "FILL")
    chosen = warp.first(value, op.executing)
    op.write(0, chosen)
    for slot in results:
        differs = value != chosen
        op.write(slot, differs | op.predicate(slot) if op.has("OR") else differs)


@instruction("RPCMOV", unit=Unit.READ_CLOCK, since=70)
def move_return_address(op: Operation) -> None:
    """Move a word to or from half of the return address register, which compilers borrow as scratch space."""
    op.allow("32")
    halves = {"Rpc.LO": Register("RPC", 0), "Rpc.HI": Register("RPC", 1)}
    named = int(op[0].register is not None)
    if (half := halves.get(op.name(named))) is None:
        raise op[named].refuse(" or ".join(halves))
    if named:
        op.write(0, op.get(half))
    else:
        op.set(half, op.read(1, U32))


def _fixed(value: int) -> Callable[[Operation], Value]:
    return lambda op: number(U32, value)


def _state(which: State) -> Callable[[Operation], Value]:
    return lambda op: warp.state(which)


class _Special(NamedTuple):
    """A special register: a function that builds its value, and its explanation for users."""

    value: Callable[[Operation], Value]
    meaning: str


def _along_axes(register: str, state: str, name: str, meaning: str) -> dict[str, _Special]:
    """Define the x, y and z registers of a thread's or block's index."""
    return {
        f"{register}.{axis}": _Special(_state(State[f"{state}_{axis}"]), f"`{name}.{axis.lower()}`: {meaning}")
        for axis in "XYZ"
    }


# Every block sees itself on the only multiprocessor. The clocks count warp instructions.
_SPECIAL_REGISTERS = {
    **_along_axes("SR_TID", "THREAD", "threadIdx", "the thread's place in its block"),
    **_along_axes("SR_CTAID", "BLOCK", "blockIdx", "the block's place in the grid"),
    "SRZ": _Special(_fixed(0), "zero"),
    "SR_VIRTUALSMID": _Special(_fixed(0), "the number of the SM, which here is always 0"),
    "SR_CGASIZE": _Special(_fixed(0), "a size that the hardware keeps for the cluster, which here is always 0"),
    "SR_CLOCKLO": _Special(lambda op: low_word(warp.CLOCK), "the SM's count of cycles, as `clock()` gives it"),
    "SR_CLOCKHI": _Special(lambda op: high_word(warp.CLOCK), "the high word of the SM's count of cycles"),
    "SR_GLOBALTIMERLO": _Special(lambda op: low_word(warp.CLOCK), "the GPU's count of nanoseconds"),
    "SR_GLOBALTIMERHI": _Special(lambda op: high_word(warp.CLOCK), "the high word of the GPU's count of nanoseconds"),
    "SR_CGACTAID": _Special(_state(State.RANK), "the block's rank in its cluster: the top byte of a shared address"),
    "SR_LANEID": _Special(lambda op: LANE, "the thread's lane in its warp, from 0 to 31"),
    "SR_EQMASK": _Special(lambda op: 1 << LANE, "the mask of this lane"),
    "SR_LTMASK": _Special(lambda op: (1 << LANE) - 1, "the mask of the lower lanes"),
    "SR_LEMASK": _Special(lambda op: (2 << LANE) - 1, "the mask of this lane and the lower ones"),
    "SR_GTMASK": _Special(lambda op: ~((2 << LANE) - 1), "the mask of the higher lanes"),
    "SR_GEMASK": _Special(lambda op: ~((1 << LANE) - 1), "the mask of this lane and the higher ones"),
    "SR_VIRTID": _Special(lambda op: warp.state(State.WARP) << 8 | LANE, "the numbers of the warp and of the lane"),
    "SR_VIRTCFG": _Special(
        lambda op: number(U32, 1 << 20 | op.arch.multiprocessor.warps << 8 | 32), "the numbers of SMs, warps and lanes"
    ),
    "SR_SWINLO": _Special(_fixed(0), "the low word of shared memory's generic address"),
    "SR_SWINHI": _Special(_fixed(Window.SHARED), "the high word of shared memory's generic address"),
    "SR_LMEMHIOFF": _Special(_state(State.STACK_LIMIT), "the lowest address that the stack may reach"),
    "SR_SMEMSZ": _Special(
        lambda op: warp.state(State.SHARED_BYTES) + (SHARED_GRANULE - 1) & -SHARED_GRANULE,
        "the size of the block's shared memory",
    ),
}
_HIGH_HALVES = {"SRZ": "SRZ", "SR_CLOCKLO": "SR_CLOCKHI", "SR_GLOBALTIMERLO": "SR_GLOBALTIMERHI"}


def _usual_spelling(name: str) -> str:
    """Normalise the name of a special register, so that `SR_Tid_X` becomes `SR_TID.X`."""
    name = name.upper()
    return f"{name[:-2]}.{name[-1]}" if name[-2:] in ("_X", "_Y", "_Z") else name


def special_meaning(name: str) -> str | None:
    """Explain a special register, or return None if it is not modelled."""
    found = _SPECIAL_REGISTERS.get(_usual_spelling(name))
    return found.meaning if found else None


@instruction("S2R", unit=Unit.SPECIAL)
@instruction("S2UR", unit=Unit.SPECIAL, since=75)
@instruction("CS2R", unit=Unit.READ_CLOCK, since=50)
@instruction("CS2UR", unit=Unit.READ_CLOCK, since=120)
def special_register(op: Operation) -> None:
    """Read a special register, such as a thread's index. From Volta on, `CS2R` reads 64 bits unless `.32`."""
    spelled = op.name(1)
    name = _usual_spelling(spelled)
    wide = op.opcode.startswith("C") and op.arch.independent_threads and not op.has("32")
    if name not in (_HIGH_HALVES if wide else _SPECIAL_REGISTERS):
        raise NotModelled(f"the special register {spelled} is not modelled")
    value = _SPECIAL_REGISTERS[name].value(op)
    op.write(0, pair(value, _SPECIAL_REGISTERS[_HIGH_HALVES[name]].value(op)) if wide else value)


@instruction("NOP", unit=Unit.ALU, traits=Trait.STANDS_FOR_SYNC)
def no_operation(op: Operation) -> None:
    """Do nothing."""
    if len(op) and op.name(0) != "CC.T":
        raise op[0].refuse("CC.T")


@instruction("PMTRIG", unit=Unit.ALU)
def trigger_counters(op: Operation) -> None:
    """Signal events to a profiler's counters. No value changes."""
    op.immediate(0)
