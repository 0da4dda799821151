"""Check that expressions and effects are well formed. The tests run it on every definition and after every pass."""

from collections.abc import Callable, Iterable

from warplens.ir import ops
from warplens.ir.effects import Access, Atomic, Branch, Call, Control, Effect, Load, Semantics, Store, Write, inputs
from warplens.ir.nodes import Node, walk
from warplens.ir.ops import LaneScope, Size
from warplens.ir.printer import show
from warplens.ir.types import BOOL, U32, U64, Type
from warplens.program.operands import PREDICATE_FILES

_LETTERS: dict[str, Callable[[Type], bool]] = {
    "B": lambda type: type is BOOL,
    "W": lambda type: type is U32,
    "D": lambda type: type is U64,
    **dict.fromkeys("IJ", lambda type: not type.floating),
    **dict.fromkeys("FG", lambda type: type.floating),
    **dict.fromkeys("TU", lambda type: True),
}


class Malformed(Exception):
    """An expression or effect is ill-formed, which means that a definition or a pass has a bug."""


def verify_values(roots: Iterable[Node]) -> None:
    """Check the types, the uniformity and the detail of every node under `roots`."""
    for node in walk(roots):
        if not _has_signature(node):
            given = " ".join(arg.type.name for arg in node.args)
            raise Malformed(f"{node.op} is {node.op.signature}, but here it is {given} -> {node.type}")
        if node.args and node.uniform != (node.op.scope is LaneScope.WARP or all(arg.uniform for arg in node.args)):
            raise Malformed(f"{show(node)} is wrongly marked as uniform or not")
        if not node.op.is_leaf and bool(node.op.detail) != (node.detail is not None):
            raise Malformed(f"the detail of {node.op} is {node.op.detail or 'none'}, not {node.detail}")


def _has_signature(node: Node) -> bool:
    """Whether the types of a node and of its arguments fit its operation's signature."""
    takes, gives = (side.split() for side in node.op.signature.split("->"))
    if takes[-1:] == ["..."]:
        takes.pop()
        takes += takes[-1:] * (len(node.args) - len(takes))
    if len(takes) != len(node.args):
        return False
    bound: dict[str, Type] = {}
    for letter, type in zip(takes + gives, [*(arg.type for arg in node.args), node.type], strict=True):
        if type.signed or not _LETTERS[letter](type) or bound.setdefault(letter, type) is not type:
            return False
    if node.op.size is Size.ANY:
        return True
    growth = node.type.bits - node.args[0].type.bits
    return {Size.WIDER: growth > 0, Size.NARROWER: growth < 0, Size.SAME: growth == 0}[node.op.size]


def verify(meaning: Semantics) -> None:
    """Check an instruction's effects, and that it declares every register that it reads or writes."""
    verify_effects(meaning.effects)
    for node in walk([meaning.guard, *(value for effect in meaning.effects for value in inputs(effect))]):
        if node.op is ops.REGISTER and not node.detail.copy and node.detail not in (*meaning.reads, *meaning.writes):
            raise Malformed(f"{node.detail} is used, but is not among the reads")
    for effect in meaning.effects:
        if isinstance(effect, Write) and not effect.register.copy and effect.register not in meaning.writes:
            raise Malformed(f"{effect.register} is set, but is not among the writes")


def verify_effects(effects: Iterable[Effect]) -> None:
    """Check the types in a list of effects, and that no value is used before the effect that loads it."""
    loaded: set[Node] = set()
    for effect in effects:
        values = inputs(effect)
        verify_values(values)
        if any(node.op is ops.LOADED and node not in loaded for node in walk(values)):
            raise Malformed(f"{type(effect).__name__} uses a value that nothing has loaded yet")
        _verify_effect(effect)
        if isinstance(effect, Load | Atomic | Call):
            loaded.update(effect.results)


def _verify_effect(effect: Effect) -> None:
    match effect:
        case Write(register, value, when):
            _require(BOOL, when)
            _require(BOOL if register.file in PREDICATE_FILES else U32, value)
            if register.is_uniform and not (value.uniform and when.uniform):
                raise Malformed(f"{register} is uniform, but its new value is not")
        case Load(access, words) | Store(access, words):
            _verify_access(access)
            _require(U32, *words)
            if len(words) != max(access.size // 4, 1):
                raise Malformed(f"an access of {access.size} bytes has {len(words)} words")
        case Atomic(access=access, formals=formals, update=update):
            _verify_access(access)
            verify_values([update])
            _require(formals[0].type, update)
        case Call(when=when, scalars=scalars) | Control(when=when, scalars=scalars):
            _require(BOOL, when)
            if not all(scalar.uniform for scalar in scalars):
                raise Malformed(f"a scalar of a {type(effect).__name__} differs by lane")
        case Branch(when=when):
            _require(BOOL, when)


def _verify_access(access: Access) -> None:
    _require(U32, access.low, access.high)
    _require(BOOL, access.when)


def _require(type: Type, *values: Node) -> None:
    for value in values:
        if value.type is not type:
            raise Malformed(f"{show(value)} is {value.type}, where {type} is needed")
