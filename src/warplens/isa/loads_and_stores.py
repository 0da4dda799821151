"""Loads, stores, asynchronous copies and fences."""

from dataclasses import replace

from warplens.ir.effects import Access, Acquire, AfterTensorStores, Commit, Fence, ProxyFence, Space, Wait
from warplens.ir.types import U32
from warplens.ir.values import TRUE, field, select
from warplens.isa.addressing import CACHING, ORDERING, access, address, load, store, width
from warplens.isa.operation import NotModelled, Operation
from warplens.isa.registry import instruction
from warplens.isa.traits import Trait, Unit
from warplens.program.addresses import Window
from warplens.program.instruction import SCOREBOARDS
from warplens.program.operands import Memory
from warplens.runtime.state import Use
from warplens.runtime.units.access import misaligned

_SPACES = {"LD": Space.GENERIC, "LDU": Space.GENERIC, "LDG": Space.GLOBAL, "LDS": Space.SHARED, "LDL": Space.LOCAL}
_SPACES |= {"ST": Space.GENERIC, "STG": Space.GLOBAL, "STS": Space.SHARED, "STL": Space.LOCAL}
_WIDEST = 32


def _accept_window_hint(op: Operation) -> None:
    """Consume the last predicate of a Maxwell generic access, which only repeats what the address says."""
    if not op.arch.independent_threads and op.opcode in ("LD", "ST") and len(op) == 3:
        op.predicate(2)


def _two_halves(op: Operation, which: int, use: Use, volatile: bool) -> list[Access]:
    """Split an access of 256 bits into two of 128, and check that it is aligned as a whole."""
    op.allow("ENL2", "EFL2", "ELL2")
    low, high = address(op, which, Space.GLOBAL)
    op.call(misaligned, _WIDEST, use, operands=[low, high], when=low & _WIDEST - 1 != 0)
    places = [(low, high), (low | _WIDEST // 2, high)]
    return [replace(access(op, Space.GLOBAL, place, _WIDEST // 2), volatile=volatile) for place in places]


@instruction("LD", "LDU", "LDL", unit=Unit.GLOBAL)
@instruction("LDG", unit=Unit.GLOBAL, since=32)
@instruction("LDS", unit=Unit.SHARED)
def load_memory(op: Operation) -> None:
    """Load from global (`LDG`), shared (`LDS`) or local (`LDL`) memory, or from wherever a generic address points.

    `.E` makes the address 64 bits wide. The address must be a multiple of the size. With `.256`, the first
    operand gets the high half and the second the low one. Where a last predicate is false, `LDG` gives zero.
    """
    volatile = op.has("STRONG", "MMIO", "CV", "CG")
    # Kepler's `LDG` goes through the texture unit, in one of two phases.
    if op.opcode == "LDG" and op.arch.number < 50:
        op.allow("T", "P")
    op.allow(*CACHING, *ORDERING)
    _accept_window_hint(op)
    type, count = width(op)
    space = _SPACES[op.opcode]
    if op.opcode == "LDG" and op.arch.number >= 100 and op.has("256"):
        low, high = _two_halves(op, 2, Use.LOAD, volatile)
        op.write_words(1, load(op, low))
        op.write_words(0, load(op, high))
        return
    wanted = op.predicate(2) if op.opcode == "LDG" and op.arch.number >= 80 and len(op) == 3 else TRUE
    source = access(op, space, address(op, 1, space), type.bits // 8 * count, wanted)
    words = load(op, replace(source, volatile=volatile))
    op.write_words(0, [select(wanted, word.to(type).to(U32), 0) for word in words])


@instruction("ST", "STL", unit=Unit.GLOBAL)
@instruction("STG", unit=Unit.GLOBAL, since=50)
@instruction("STS", unit=Unit.SHARED)
def store_memory(op: Operation) -> None:
    """Store to global (`STG`), shared (`STS`) or local (`STL`) memory, or to wherever a generic address points."""
    volatile = op.has("STRONG", "MMIO", "WT", "CG")
    op.allow(*CACHING, *ORDERING)
    _accept_window_hint(op)
    type, count = width(op)
    space = _SPACES[op.opcode]
    if op.opcode == "STG" and op.arch.number >= 100 and op.has("256"):
        for which, half in enumerate(_two_halves(op, 0, Use.STORE, volatile), 1):
            store(op, half, op.read_words(which, 4))
        return
    target = replace(access(op, space, address(op, 0, space), type.bits // 8 * count), volatile=volatile)
    store(op, target, op.read_words(1, count))


@instruction("LDC", unit=Unit.CONSTANT)
@instruction("ULDC", unit=Unit.UNIFORM_MOVE, since=75)
@instruction("LDCU", unit=Unit.UNIFORM_CONSTANT, since=100)
def load_constant(op: Operation) -> None:
    """Load from a constant bank. Bank 0 holds the launch's parameters, and bank 3 `__constant__` variables."""
    type, count = width(op)
    place = address(op, 1, Space.CONSTANT)
    size = type.bits // 8 * count
    offset = place[0].known
    bank = place[1].known
    if offset is not None and bank is not None and offset % min(size, 4) == 0:
        words = [op.constant(bank, (offset & ~3) + 4 * i) >> offset % 4 * 8 for i in range(count)]
    else:
        words = load(op, access(op, Space.CONSTANT, place, size))
    op.write_words(0, [field(word, 0, type).to(U32) for word in words])


@instruction("LDGSTS", unit=Unit.GLOBAL, traits=Trait.ASYNC_COPY, since=80)
def copy_to_shared(op: Operation) -> None:
    """Start a copy from global to shared memory. If the predicate is false, it writes zeros.

    With `.ZFILL`, the low bits of the source address say how many of the last bytes are zeros.
    """
    op.allow(*CACHING, *ORDERING, "BYPASS")
    size = 4 * op.choose({"32": 1, "64": 2, "128": 4}, 1)
    op.describe({0: "the address in shared memory to copy to", 1: "the address in global memory to copy from"})
    reading = op.predicate(op.take(2, "whether to read; if not, zeros are written")) if len(op) > 2 else TRUE
    source = access(op, Space.GLOBAL, address(op, 1, Space.GLOBAL), size, reading)
    words = load(op, replace(source, partial=op.has("ZFILL")))
    target = access(op, Space.SHARED, address(op, 0, Space.SHARED), size)
    store(op, target, [select(reading, word, 0) for word in words], asynchronous=True)


@instruction("LDGDEPBAR", unit=Unit.GLOBAL, traits=Trait.ASYNC_COPY, since=80)
def commit_copies(op: Operation) -> None:
    """Close a group of asynchronous copies. Its scoreboard counts the group until all of them have landed."""
    op.effects.append(Commit())


@instruction("DEPBAR", unit=Unit.ALU, since=50)
def wait_for_scoreboard(op: Operation) -> None:
    """Wait until a scoreboard counts at most the given number of operations, and those in braces none.

    A wait mask can only wait for zero. This lets the oldest loads be used while later ones are still on their way.
    """
    if op.has("LE"):
        board = op.name(op.take(0))
        if board not in [f"SB{i}" for i in range(SCOREBOARDS)]:
            raise NotModelled(f"there is no scoreboard {board}")
        op.effects.append(Wait(int(board[2]), op.immediate(op.take(0))))
    if len(op):
        boards = op.name(0).strip("{}").split(",")
        if not all(board in "012345" and len(board) == 1 for board in boards):
            raise op[0].refuse("a list of scoreboards")
        op.effects.extend(Wait(int(board), 0) for board in boards)


@instruction("TEXDEPBAR", unit=Unit.ALU, since=30, until=50)
def wait_for_textures(op: Operation) -> None:
    """Wait until at most the given number of texture fetches and `LDG` loads are on their way."""
    op.immediate(0)


@instruction("MEMBAR", unit=Unit.ALU, traits=Trait.AFTER_MEMORY_READS)
def memory_barrier(op: Operation) -> None:
    """Order this thread's memory accesses, as the block, the GPU or the system sees them."""
    op.allow("SC", "ALL", "IVALLD", "IVALLT", "IVALLTD")
    op.effects.append(Fence(op.choose({"CTA": False, "SM": True, "GL": True, "GPU": True, "VC": True, "SYS": True})))


@instruction("ERRBAR", unit=Unit.ALU, since=70)
@instruction("CGAERRBAR", unit=Unit.ALU, since=90)
def error_barrier(op: Operation) -> None:
    """Wait until earlier memory accesses have reported their faults."""


@instruction("FENCE", unit=Unit.ALU, since=90)
def proxy_fence(op: Operation) -> None:
    """Order ordinary accesses with those of the asynchronous units. `.T` waits for the stores to tensor memory."""
    op.allow("VIEW", "ASYNC", "S", "G")
    if op.arch.number >= 100 and op.has("T"):
        op.effects.append(AfterTensorStores())
    else:
        op.effects.append(ProxyFence())


@instruction("CCTL", unit=Unit.GLOBAL)
@instruction("CCTLL", unit=Unit.ALU)
def cache_control(op: Operation) -> None:
    """Prefetch, write back or invalidate cache lines. No value in memory changes. `.IVALL` is how a thread acquires."""
    if op.has("IVALL") and op.opcode == "CCTL":
        op.effects.append(Acquire())
    op.allow("PF1", "PF2", "WB", "IV", "IVALLP", "WBALL", "WBALLP", "D", "U", "C", "I", "DML2", "RML2")
    op.allow("PML2", "LDCU", "DEEP")
    for slot in op.slots:
        if isinstance(slot.operand, Memory):
            address(op, slot, Space.GLOBAL)


@instruction("QSPC", unit=Unit.GLOBAL, since=70)
def query_space(op: Operation) -> None:
    """Say whether a generic address points to shared (`.S`), local (`.L`) or global (`.G`) memory."""
    tests = op.take_predicates(0, most=1)
    _, window = address(op, 1, Space.GENERIC)
    shared = window == Window.SHARED
    local = window == Window.LOCAL
    inside = op.choose({"S": shared, "D": shared, "L": local, "G": ~shared & ~local})
    op.write(0, select(inside, -1, 0))
    for slot in tests:
        op.write(slot, inside)


@instruction("USTGR", unit=Unit.UNIFORM, since=100)
def store_and_release(op: Operation) -> None:
    """Store a uniform value to global memory, once this thread's earlier accesses can be seen."""
    op.allow(*CACHING, *ORDERING)
    type, count = width(op)
    op.effects.append(Fence(wide=True))
    target = access(op, Space.GLOBAL, address(op, 0, Space.GLOBAL), type.bits // 8 * count, op.leader)
    store(op, replace(target, volatile=True), op.read_words(1, count))
