"""Hopper's tensor memory accelerator: copies of runs of bytes, and of boxes out of tensors. They run asynchronously."""

import re

from warplens.ir import routines
from warplens.ir.effects import Commit
from warplens.ir.routines import Routine
from warplens.ir.types import F32, F64, S32, S64, U16, U32, U64
from warplens.ir.values import FALSE, TRUE, Value, canonical, high_word, low_word, number, pair, select
from warplens.isa.atomics import INTEGER_UPDATES
from warplens.isa.barriers import complete_bytes, in_blocks
from warplens.isa.floating import extreme, with_double_nan
from warplens.isa.formats import BFLOAT, HALF, flush, narrow, widen
from warplens.isa.operation import Operation
from warplens.isa.registry import instruction
from warplens.isa.traits import Trait, Unit
from warplens.program.addresses import NARROW_WINDOW_BITS, Window
from warplens.program.operands import Memory, Name, Register
from warplens.runtime.units import bulk, tensor_copies
from warplens.runtime.units.bulk import Element
from warplens.runtime.units.tensor_copies import Traversal

_REDUCTIONS = ("ADD", "MIN", "MAX", "INC", "DEC", "AND", "OR", "XOR")
_POLICY = re.compile(r"desc\[UR(\d+|Z)\]")
_BOX_EXTRAS_ROLE = "in its high half the mask of the blocks for `.MULTICAST`, and in its low half `.IM2COL`'s offsets"


@routines.routine
def combine(words: list[Value], how: str) -> list[Value]:
    """Apply the reduction `how` to one element of a bulk copy.

    `words` has two words of the old value, two of the new value, and then the `Element` that gives their type.
    """
    old = pair(words[0], words[1])
    new = pair(words[2], words[3])
    results = {Element[t.name]: INTEGER_UPDATES[how](old.to(t), new.to(t)).raw.to(U64) for t in (U32, S32, U64, S64)}
    if how in ("ADD", "MIN", "MAX"):
        for format in (HALF, BFLOAT):
            a = widen(old.to(U16), format)
            b = widen(new.to(U16), format)
            results[Element[format.name]] = narrow(
                a + b if how == "ADD" else extreme(a, b, TRUE if how == "MIN" else FALSE), format
            ).to(U64)
    if how == "ADD":
        a, b = (low_word(v).view(F32) for v in (old, new))
        x, y = (v.view(F64) for v in (old, new))
        results[Element.F32] = canonical(a + b).raw.to(U64)
        results[Element.F32_FTZ] = canonical(flush(flush(a) + flush(b))).raw.to(U64)
        results[Element.F64] = with_double_nan(x + y, y, x, quieted=False).raw
    chosen = old
    for element, result in results.items():
        chosen = select(words[4] == element, result, chosen)
    return [low_word(chosen), high_word(chosen)]


def uniforms(op: Operation, which: int, count: int) -> list[Value]:
    """Read an operand such as `[UR8]`, which stands for `count` consecutive uniform registers."""
    memory = op[which].operand
    op[which].used = True
    if (
        not isinstance(memory, Memory)
        or len(memory.terms) != 1
        or memory.terms[0].register.file != "UR"
        or memory.offset
    ):
        raise op[which].refuse("a uniform register in brackets")
    op[which].registers = [memory.terms[0].register.following(i) for i in range(count)]
    return [op.get(register) for register in op[which].registers]


def _take_cache_policy(op: Operation) -> None:
    """Consume a last operand such as `desc[UR4]`, which only sets a cache policy."""
    last = op[-1].operand
    if isinstance(last, Name) and (policy := _POLICY.fullmatch(last.text)):
        op.name(op.take(-1, "a policy for L2, which changes no result"))
        if policy[1] != "Z":
            op.get(Register("UR", int(policy[1])))


def _reduction(op: Operation, wanted: bool) -> Value | int:
    """Return the address of the routine for the instruction's reduction, or 0 if none is `wanted`."""
    return Routine(combine, (op.choose({how: how for how in _REDUCTIONS}),)).address if wanted else 0


def complete(op: Operation, barrier: Value, count: Value, blocks: Value | None, by_pairs: bool = False) -> None:
    """Report `count` copied bytes to an mbarrier. A multicast reports them at that offset in each of its `blocks`.

    With `by_pairs`, each report goes to the block of the pair whose rank has the same parity as the mbarrier's own.
    """
    odd = 1 << NARROW_WINDOW_BITS
    for place, when in in_blocks(op, barrier, blocks):
        complete_bytes(op, place & ~odd | barrier & odd if by_pairs else place, count, when)


@instruction("UBLKCP", "UBLKRED", unit=Unit.UNIFORM, traits=Trait.ASYNC_COPY, since=90)
def copy_bytes(op: Operation) -> None:
    """Start to copy a multiple of 16 bytes to shared (`.S`) or global (`.G`) memory, from the second of those.

    A copy to shared memory counts its bytes on an mbarrier, and `.MULTICAST` goes to several blocks of the cluster.
    `UBLKRED` combines the bytes with what is there.
    """
    _take_cache_policy(op)
    op.allow("RN")
    to_shared, from_shared = (op.choose({"S": True, "G": False}) for _ in range(2))
    targets = "the shared address to copy to, and then its mbarrier's" if to_shared else "the global address to copy to"
    mask = ", and in its high half the mask of the blocks to copy to" if op.mentions("MULTICAST") else ""
    origin = "shared" if from_shared else "global"
    op.describe({0: targets, 1: f"the {origin} address to copy from", 2: f"the size, in units of 16 bytes{mask}"})
    target, second = uniforms(op, 0, 2)
    source = uniforms(op, 1, 2 - from_shared)
    sizes = op.read(2, U32)
    blocks = sizes >> 16 if op.has("MULTICAST") else None
    count = (sizes & 0xFFFF) << 4
    shared = number(U32, Window.SHARED)
    element = op.choose({each.name: each for each in Element if each <= Element.BF16}, Element.U32)
    places = pair(target, shared if to_shared else second), pair(source[0], shared if from_shared else source[1])
    op.call(
        bulk.copy_bytes,
        *places,
        count,
        0 if blocks is None else blocks,
        _reduction(op, op.opcode == "UBLKRED"),
        element,
    )
    if to_shared:
        complete(op, second, count, blocks)


@instruction("UTMALDG", "UTMASTG", "UTMAREDG", unit=Unit.UNIFORM, traits=Trait.ASYNC_COPY, since=90)
def copy_box(op: Operation) -> None:
    """Start to load a box of a tensor into shared memory, to store one, or to combine one with the tensor.

    The first operand has the shared address, for a load its mbarrier, then the box's coordinates. The second points to
    a tensor map. What lies outside the tensor is loaded as zeros or NaNs, and is not stored. `.IM2COL` takes a run of
    pixels for a convolution, with offsets in the third operand. `.GATHER4` and `.SCATTER4` take four separate rows.
    """
    _take_cache_policy(op)
    rank = op.choose({f"{n}D": n for n in range(1, 6)})
    loads = op.opcode == "UTMALDG"
    is_blackwell = op.arch.number >= 100
    walks = {"IM2COL": Traversal.PIXELS} if rank > 2 else {}
    if rank == 2 and is_blackwell:
        walks = {"GATHER4" if loads else "SCATTER4": Traversal.FOUR_ROWS}
    walk = op.choose(walks, Traversal.BOX)
    corner = 5 if walk is Traversal.FOUR_ROWS else rank
    words = uniforms(op, 0, 1 + loads + corner)
    coordinates = "the column and the four rows" if walk is Traversal.FOUR_ROWS else "the coordinates, innermost first"
    barrier = ", its mbarrier's address," if loads else ""
    op.describe({0: f"the box's shared address{barrier} and then {coordinates}", 1: "the address of the tensor map"})
    op.describe({2: _BOX_EXTRAS_ROLE} if len(op) > 2 else {})
    blocks = op.read(2, U32) >> 16 if loads and op.has("MULTICAST") else None
    offsets = op.read(2, U32) & 0xFFFF if loads and walk is Traversal.PIXELS else 0
    details = words[0], rank, walk, offsets, loads, 0 if blocks is None else blocks
    low, high = uniforms(op, 1, 2)
    reduction = _reduction(op, op.opcode == "UTMAREDG")
    [count] = op.call(tensor_copies.copy_box, pair(low, high), *details, reduction, operands=words[-corner:], results=1)
    if loads:
        complete(op, words[1], count, blocks, by_pairs=is_blackwell and op.has("2CTA"))


@instruction("UMEMSETS", unit=Unit.UNIFORM, since=100)
def clear_shared(op: Operation) -> None:
    """Fill a number of 64-bit words of shared memory with zeros."""
    op.choose({"64": True})
    op.discard([op[1]])
    place = pair(uniforms(op, 0, 1)[0], number(U32, Window.SHARED))
    op.call(bulk.clear_words, place, op.read(2, U32))


@instruction("UTMACMDFLUSH", unit=Unit.UNIFORM, traits=Trait.ASYNC_COPY, since=90)
def commit_bulk_copies(op: Operation) -> None:
    """Close a group of bulk copies to global memory. Its scoreboard counts the group until they are done."""
    op.effects.append(Commit())


@instruction("UBLKPF", "UTMAPF", "UTMACCTL", unit=Unit.UNIFORM, since=90)
def prepare_bulk_copy(op: Operation) -> None:
    """Prefetch bytes, a box or a tensor map, or invalidate a cached tensor map. No value in memory changes."""
    _take_cache_policy(op)
    op.allow("L2", "PF", "IV", "IVALL", "IM2COL", "GATHER4", *(f"{n}D" for n in range(1, 6)))
    for which, slot in enumerate(op.slots):
        if slot.register:
            op.read(which, U32)
        else:
            uniforms(op, which, 1)
