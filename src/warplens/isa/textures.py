"""Texture and surface objects."""

from warplens.ir.types import F32, S32, U32
from warplens.ir.values import Value, field, number, select
from warplens.isa.addressing import CACHING, ORDERING, width
from warplens.isa.operation import NotModelled, Operation
from warplens.isa.registry import instruction
from warplens.isa.traits import Unit
from warplens.program.operands import Memory
from warplens.runtime.units import sampling
from warplens.runtime.units.sampling import Boundary

_HINTS = ("SCR", "NODEP", "NDV", "T", "P")


def _handle(op: Operation, at: int) -> Value:
    """It is in a uniform register, or in a constant bank at the given word."""
    if op[at].register:
        if op[at].register.file != "UR" or op.arch.number < 100 and op.immediate(at + 1):  # type: ignore[union-attr]
            raise op[at].refuse("a uniform register")
        return op.read(at, U32)
    bank, word = (op.immediate(at), op.immediate(at + 1)) if op.arch.independent_threads else (0, op.immediate(at))
    if not bank and 4 * word < op.arch.parameter_base:
        raise NotModelled("texture references are not modelled, only texture objects")
    return op.constant(bank, 4 * word)


def _sample(op: Operation, handle: Value, place: list[Value], channels: list[int]) -> None:
    """The first two channels go to the second operand, and the rest to the first."""
    op.allow(*_HINTS)
    *words, divisor = op.call(
        sampling.sample, handle, op.opcode.startswith("TLD"), operands=[*place, number(U32, 0)][:2], results=5
    )
    results = [
        select(divisor == 0, words[i], (words[i].view(S32).to(F32) / divisor.view(S32).to(F32)).raw) for i in channels
    ]
    op.write_words(1, results[:2])
    if results[2:]:
        op.write_words(0, results[2:])
    else:
        op.discard([op[0]])


def _dimensions(op: Operation) -> int:
    if (name := op.name(op.take(-1))) not in ("1D", "2D"):
        raise NotModelled(f"{name} textures are not modelled")
    return int(name[0])


@instruction("TEX", "TLD", unit=Unit.TEXTURE, since=70)
def texture(op: Operation) -> None:
    """Sample a texture at float coordinates (`TEX`), or fetch a texel by its index (`TLD`). A mask chooses channels.

    A linear filter has weights of 8 bits. Textures here have one level, so the level of detail changes nothing.
    """
    mask = op.immediate(op.take(-1)) if op[-1].is_literal else 15
    place = op.read_words(2, _dimensions(op))
    if op.which("LL", "LZ") == "LL":
        op.read(op.take(3), U32)
    if not 0 < mask < 16:
        raise NotModelled(f"the channel mask {mask:#x} is not modelled")
    _sample(op, _handle(op, 3), place, [i for i in range(4) if mask >> i & 1])


@instruction("TEXS", "TLDS", unit=Unit.TEXTURE, since=50, until=70)
def short_texture(op: Operation) -> None:
    """Sample or fetch as `TEX` and `TLD` do, with the channels given by name."""
    op.allow("LZ")
    names = op.name(op.take(-1))
    if not set(names) <= set("RGBA"):
        raise NotModelled(f"the channels {names} are not modelled")
    place = [op.read(2 + i, U32) for i in range(_dimensions(op))]
    _sample(op, _handle(op, 2 + len(place)), place, ["RGBA".index(name) for name in names])


@instruction("SULD", "SUST", unit=Unit.TEXTURE, since=50)
def surface(op: Operation) -> None:
    """Access a surface, with x in bytes. Outside it, `.TRAP` faults, `.IGN` gives zero, and otherwise it clamps."""
    op.allow(*CACHING, *ORDERING)
    op.choose({"D": True})
    op.choose({"BA": True})
    type, count = width(op)
    stores = op.opcode == "SUST"
    rank = op.choose({"1D": 1, "2D": 2})
    slot = op[0 if stores else 1]
    if not isinstance(slot.operand, Memory) or len(slot.operand.terms) != 1 or slot.operand.offset:
        raise slot.refuse("a register in brackets")
    slot.used = True
    first = slot.operand.terms[0].register
    rows = [op.get(first.following(i)) if i < rank else number(U32, 0) for i in range(2)]
    details = _handle(op, 2), type.bits // 8 * count, op.choose(Boundary.__members__, Boundary.CLAMP), stores
    words = op.call(
        sampling.access_surface, *details, operands=rows + (op.read_words(1, count) if stores else []), results=count
    )
    if not stores:
        op.write_words(0, [field(word, 0, type).to(U32) for word in words])
