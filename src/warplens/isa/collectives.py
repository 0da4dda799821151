"""Instructions that a warp's lanes carry out together. The lanes that take part are those that execute them."""

from warplens.ir import ops, warp
from warplens.ir.functions import named
from warplens.ir.types import F32, S32, U32
from warplens.ir.values import Value, is_nan, number, select
from warplens.ir.warp import LANE
from warplens.isa.operation import Operation
from warplens.isa.registry import instruction
from warplens.isa.traits import Trait, Unit


def _source(mode: str, distance: Value, shape: Value) -> Value:
    """Return the lane that a shuffle reads, before the range check. `shape` has the segment mask in its second byte."""
    lane = LANE.view(S32)
    segment = shape >> 8 & 31
    distance &= 31
    sources = {"UP": lane - distance, "DOWN": lane + distance, "BFLY": lane ^ distance}
    return lane & segment | distance & ~segment if mode == "IDX" else sources[mode]


@named(lambda mode: f"shuffle_{mode.lower()}_in_range")
def _in_range(mode: str, distance: Value, shape: Value) -> Value:
    """Whether the lane that a shuffle reads is in range."""
    segment = shape >> 8 & 31
    limit = LANE.view(S32) & segment | shape & 31 & ~segment
    source = _source(mode, distance, shape)
    return source >= limit if mode == "UP" else source <= limit


@named(lambda mode: f"shuffle_{mode.lower()}")
def _shuffled(mode: str, value: Value, distance: Value, shape: Value) -> Value:
    """Another lane's value of the first argument. The second says which lane, and the third gives the range."""
    return warp.from_lane(value, select(_in_range(mode, distance, shape), _source(mode, distance, shape), LANE))


@instruction("SHFL", unit=Unit.SHARED, traits=Trait.WARP_COLLECTIVE | Trait.CROSSBAR, since=30)
def shuffle(op: Operation) -> None:
    """Read a register of another lane: a given one (`.IDX`), a lower (`.UP`), a higher (`.DOWN`), or by xor (`.BFLY`).

    The last operand has the highest lane in its low byte and a mask that splits the warp in the next. A lane whose
    source is out of range keeps its own value, and gets a false predicate. A lane that takes no part gives zero.
    """
    mode = op.choose({name: name for name in ("IDX", "UP", "DOWN", "BFLY")})
    value = select(op.executing, op.read(2, U32), 0)
    distance = op.read(3, S32)
    shape = op.read(4, S32)
    op.write(1, _shuffled(mode, value, distance, shape))
    op.write(0, _in_range(mode, distance, shape))


@instruction("VOTE", unit=Unit.VOTE, traits=Trait.WARP_COLLECTIVE)
@instruction("VOTEU", unit=Unit.VOTE, traits=Trait.WARP_COLLECTIVE, since=75)
def vote(op: Operation) -> None:
    """Gather a predicate into a mask of lanes, and say whether it holds in `.ALL` or `.ANY`, or is `.EQ` in all."""
    ballot = warp.ballot(op.executing & op.predicate(-1))
    voters = warp.ballot(op.executing)
    if not op[0].is_predicate:
        op.write(op.take(0), ballot)
    op.write(0, op.choose({"ALL": ballot == voters, "ANY": ballot != 0, "EQ": (ballot == voters) | (ballot == 0)}))


@instruction("MATCH", unit=Unit.MATCH, traits=Trait.WARP_COLLECTIVE | Trait.CROSSBAR, since=70)
def match(op: Operation) -> None:
    """Find the lanes that have this lane's value. `.ALL` gives them only if all agree, and says so in a predicate."""
    agree = op.take_predicates(0, most=1)
    members = warp.ballot(op.executing)
    peers = members
    for word in op.read_words(1, 2 if op.has("U64") else 1):
        peers &= warp.matching(word)
    op.write(0, op.choose({"ANY": peers, "ALL": select(peers == members, members, 0)}))
    for slot in agree:
        op.write(slot, peers == members)


def _extreme_float(op: Operation) -> Value:
    """Compute Blackwell's warp-wide minimum or maximum of floats. A NaN is ignored, unless `.NAN` is given."""
    kind = op.choose({name: name for name in ("MIN", "MAX", "MINABS", "MAXABS")})
    how, neutral = (ops.SMIN, S32.highest) if kind.startswith("MIN") else (ops.SMAX, S32.lowest)
    value = abs(op.read(1, F32)) if kind.endswith("ABS") or op.has("ABS") else op.read(1, F32)
    bits = value.view(S32)
    numbers = op.executing & ~is_nan(value)
    key = warp.reduce(how, select(numbers, bits ^ (bits >> 31).raw >> 1, neutral))
    spoiled = warp.ballot(op.executing & ~numbers) != 0 if op.has("NAN") else warp.ballot(numbers) == 0
    return select(spoiled, S32.highest, key ^ (key >> 31).raw >> 1)


@instruction("ELECT", unit=Unit.ALU, traits=Trait.WARP_COLLECTIVE, since=90)
def elect(op: Operation) -> None:
    """Choose the lowest lane whose predicate holds. It gets a true predicate, and a uniform register its number."""
    candidates = op.executing & op.predicate(2)
    leader = warp.first(LANE, candidates)
    op.write(0, candidates & (leader == LANE))
    op.write(1, leader)


@instruction("REDUX", unit=Unit.SPECIAL, traits=Trait.WARP_COLLECTIVE, since=80)
@instruction("CREDUX", unit=Unit.TO_UNIFORM, traits=Trait.WARP_COLLECTIVE, since=100)
def reduce(op: Operation) -> None:
    """Combine an integer from each lane into a uniform register: by and, `.OR`, `.XOR`, `.SUM`, `.MIN` or `.MAX`."""
    if op.has("F32"):
        op.write(0, _extreme_float(op))
        return
    type = S32 if op.has("S32") else U32
    least, most = (ops.SMIN, ops.SMAX) if type.signed else (ops.UMIN, ops.UMAX)
    ways = {"AND": (ops.AND, -1), "OR": (ops.OR, 0), "XOR": (ops.XOR, 0), "SUM": (ops.ADD, 0)}
    ways |= {"MIN": (least, type.highest), "MAX": (most, type.lowest)}
    how, neutral = op.choose(ways, ways["AND"])
    op.write(0, warp.reduce(how, select(op.executing, op.read(1, type), number(type, neutral))))
