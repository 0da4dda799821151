"""The expression graph behind values. Equal expressions are one node, and `make` simplifies as it builds."""

import operator
from collections.abc import Callable, Container, Hashable, Iterable, Iterator
from typing import Any

from warplens.ir.types import BOOL, S32, U32, U64, Type
from warplens.program.operands import PREDICATE_FILES, Register

_MAX_SHARED_NODES = 300_000
_WARP_WIDE = frozenset({"ballot", "first", "reduce"})
ACROSS_LANES = _WARP_WIDE | {"shuffle", "permute", "match"}


class Node:
    """An operation on `args`. Integer nodes have no sign. A `uniform` node has one value for the whole warp."""

    __slots__ = ("args", "detail", "op", "type", "uniform")

    def __init__(self, op: str, type: Type, args: tuple["Node", ...], detail: Any, uniform: bool) -> None:
        self.op = op
        self.type = type
        self.args = args
        self.detail = detail
        self.uniform = uniform


_shared: dict[Hashable, Node] = {}
_leaves: dict[Hashable, Node] = {}


def _share(op: str, type: Type, args: tuple[Node, ...], detail: Hashable, uniform: bool) -> Node:
    key = (op, type, args, detail, uniform)
    node = _shared.get(key)
    if node is None:
        if len(_shared) > _MAX_SHARED_NODES:
            _shared.clear()  # This costs only later sharing.
        node = _shared[key] = Node(op, type, args, detail, uniform)
    return node


def leaf(op: str, type: Type, detail: Hashable, uniform: bool) -> Node:
    """Leaves are told apart by identity, so they are never forgotten."""
    key = (op, type, detail, uniform)
    return _leaves.get(key) or _leaves.setdefault(key, Node(op, type, (), detail, uniform))


def register_leaf(register: Register) -> Node:
    """A register's value before the instruction, or the block, that it is in."""
    return leaf("register", BOOL if register.file in PREDICATE_FILES else U32, register, register.is_uniform)


def constant(type: Type, bits: int) -> Node:
    return _share("constant", type, (), bits & type.mask, True)


def is_constant(node: Node, bits: int) -> bool:
    return node.op == "constant" and node.detail == bits & node.type.mask


def make(op: str, type: Type, *args: Node, detail: Hashable = None) -> Node:
    if op in _FOLDS and all(arg.op == "constant" for arg in args):
        return constant(type, _FOLDS[op](args[0].type.bits, *(arg.detail for arg in args)))
    if op in _COMMUTATIVE and args[0].op == "constant":
        args = args[::-1]
    if op in _RULES and (simpler := _RULES[op](type, *args)):
        return simpler
    if op in _PAYLOAD_BLIND and args[0].type.bits == 32:
        args = tuple(map(_without_nan_fix, args))
    return _share(op, type, args, detail, op in _WARP_WIDE or all(arg.uniform for arg in args))


def walk(roots: Iterable[Node], known: Container[Node] = ()) -> Iterator[Node]:
    """Each node under `roots` once, arguments first, stopping at the `known` ones."""
    seen: set[Node] = set()
    stack = [(root, False) for root in roots][::-1]
    while stack:
        node, ready = stack.pop()
        if ready:
            yield node
        elif node not in seen and node not in known:
            seen.add(node)
            stack.append((node, True))
            stack.extend((arg, False) for arg in reversed(node.args))


def signed(bits: int, value: int) -> int:
    return value - (value >> bits - 1 << bits)


def _plain(function: Callable[..., int]) -> Callable[..., int]:
    return lambda bits, *values: function(*values)


_FOLDS: dict[str, Callable[..., int]] = {
    "add": _plain(operator.add),
    "sub": _plain(operator.sub),
    "mul": _plain(operator.mul),
    "and": _plain(operator.and_),
    "or": _plain(operator.or_),
    "xor": _plain(operator.xor),
    "eq": _plain(operator.eq),
    "ult": _plain(operator.lt),
    "umin": _plain(min),
    "umax": _plain(max),
    "zext": _plain(int),
    "trunc": _plain(int),
    "bitcast": _plain(int),
    "shl": lambda bits, a, b: a << min(b, bits),
    "lshr": lambda bits, a, b: a >> min(b, bits),
    "ashr": lambda bits, a, b: signed(bits, a) >> min(b, bits),
    "slt": lambda bits, a, b: signed(bits, a) < signed(bits, b),
    "sext": signed,
    "fneg": lambda bits, a: a ^ 1 << bits - 1,
    "pack": lambda bits, low, high: high << 32 | low,
    "umulhi": lambda bits, a, b: a * b >> bits,
    "smulhi": lambda bits, a, b: signed(bits, a) * signed(bits, b) >> bits,
    "high": lambda bits, a: a >> 32,
}
_COMMUTATIVE = frozenset({"add", "mul", "and", "or", "xor", "eq", "umulhi", "smulhi"})
_PAYLOAD_BLIND = frozenset({"fadd", "fmul", "fdiv", "fma", "fcmp"})

_Rule = Callable[..., Node | None]
_RULES: dict[str, _Rule] = {}


def _rule(*ops: str) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        _RULES.update(dict.fromkeys(ops, rule))
        return rule

    return register


def _without_nan_fix(node: Node) -> Node:
    """Single-precision arithmetic never shows which NaN it was given, so its inputs need no canonical one."""
    if node.op == "canonical":
        return node.args[0]
    if node.op in ("fneg", "fabs"):
        return make(node.op, node.type, _without_nan_fix(node.args[0]))
    return node


@_rule("shl", "lshr", "ashr")
def _zero_changes_nothing(type: Type, a: Node, b: Node) -> Node | None:
    return a if is_constant(b, 0) else None


@_rule("add")
def _add(type: Type, a: Node, b: Node) -> Node | None:
    if b.op == "constant" and a.op == "add" and a.args[1].op == "constant":
        return make("add", type, a.args[0], constant(type, a.args[1].detail + b.detail))
    return a if is_constant(b, 0) else None


@_rule("sub")
def _subtract(type: Type, a: Node, b: Node) -> Node | None:
    if a is b:
        return constant(type, 0)
    if a.op == "add" and b in a.args:
        return a.args[a.args[0] is b]
    return a if is_constant(b, 0) else None


@_rule("xor")
def _xor(type: Type, a: Node, b: Node) -> Node | None:
    if b.op == "constant" and a.op == "xor" and a.args[1].op == "constant":
        return make("xor", type, a.args[0], constant(type, a.args[1].detail ^ b.detail))
    return a if is_constant(b, 0) else None


@_rule("mul")
def _multiply(type: Type, a: Node, b: Node) -> Node | None:
    return b if is_constant(b, 0) else a if is_constant(b, 1) else None


@_rule("and")
def _and(type: Type, a: Node, b: Node) -> Node | None:
    return b if is_constant(b, 0) else a if is_constant(b, -1) or a is b else None


@_rule("or")
def _or(type: Type, a: Node, b: Node) -> Node | None:
    if (
        a.op == "shl"
        and b.op == "lshr"
        and b.args[1].op == "constant"
        and is_constant(a.args[1], type.bits - b.args[1].detail)
    ):
        signs = a.args[0]
        if signs.op == "ashr" and signs.args[0] is b.args[0] and is_constant(signs.args[1], type.bits - 1):
            return make("ashr", type, *b.args)
    return b if is_constant(b, -1) else a if is_constant(b, 0) or a is b else None


@_rule("ult")
def _below(type: Type, a: Node, b: Node) -> Node | None:
    limit = a.args[1] if a.op == "and" else a
    if limit.op == "constant" and b.op == "constant" and limit.detail < b.detail:
        return constant(BOOL, 1)
    return constant(BOOL, 0) if is_constant(b, 0) or a is b else None


@_rule("select")
def _select(type: Type, test: Node, yes: Node, no: Node) -> Node | None:
    if test.op == "constant":
        return yes if test.detail else no
    if yes.op == "select" and yes.args[0] is test:
        return make("select", type, test, yes.args[1], no)
    if no.op == "select" and no.args[0] is test:
        return make("select", type, test, yes, no.args[2])
    return yes if yes is no else None


@_rule("bitcast")
def _bitcast(type: Type, a: Node) -> Node | None:
    return a if a.type is type else make("bitcast", type, a.args[0]) if a.op == "bitcast" else None


@_rule("pack")
def _pack(type: Type, low: Node, high: Node) -> Node | None:
    if low.op == "trunc" and high.op == "high" and low.args[0] is high.args[0]:
        return low.args[0]
    return make("zext", U64, low) if is_constant(high, 0) else None


# 64-bit integers live in register pairs, and addresses are used as pairs too.
# So the two rules below do their arithmetic on 32-bit words, where a vector holds twice the lanes.


@_rule("trunc")
def _low_word(type: Type, a: Node) -> Node | None:
    if a.op in ("zext", "sext", "pack") and a.args[0].type is type:
        return a.args[0]
    if a.op in ("zext", "sext") and a.args[0].type.bits < type.bits:
        return make(a.op, type, a.args[0])
    if a.op in ("add", "sub", "mul", "and", "or", "xor") and a.type is U64 and type is U32:
        return make(a.op, U32, *(make("trunc", U32, arg) for arg in a.args))
    return None


@_rule("high")
def _high_word(type: Type, a: Node) -> Node | None:
    if a.op == "pack":
        return a.args[1]
    if a.op == "zext":
        return constant(U32, 0)
    if a.op == "sext":
        return make("ashr", U32, make("trunc", U32, a), constant(U32, 31))
    if a.op in ("and", "or", "xor"):
        return make(a.op, U32, *(make("high", U32, arg) for arg in a.args))
    if a.op == "add":
        carry = make("ult", BOOL, make("trunc", U32, a), make("trunc", U32, a.args[1]))
        total = make("add", U32, *(make("high", U32, arg) for arg in a.args))
        return make("add", U32, total, make("zext", U32, carry))
    if a.op == "mul" and (kind := a.args[0].op) in ("zext", "sext") and _is_extended(a.args[1], kind):
        return make("smulhi" if kind == "sext" else "umulhi", U32, *(make("trunc", U32, arg) for arg in a.args))
    return None


def _is_extended(value: Node, kind: str) -> bool:
    if value.op == "constant":
        return bool(value.detail == _FOLDS[kind](U32.bits, value.detail & U32.mask) & U64.mask)
    return value.op == kind


@_rule("umulhi")
def _unsigned_high_product(type: Type, a: Node, b: Node) -> Node | None:
    if b.op != "constant" or b.detail.bit_count() > 1:
        return None
    return make("lshr", type, a, constant(type, 33 - b.detail.bit_length())) if b.detail > 1 else constant(type, 0)


@_rule("smulhi")
def _signed_high_product(type: Type, a: Node, b: Node) -> Node | None:
    is_shift = b.op == "constant" and b.detail.bit_count() == 1 and b.detail <= S32.highest
    return make("ashr", type, a, constant(type, min(33 - b.detail.bit_length(), 31))) if is_shift else None
