"""The expression graph behind values. Equal expressions are one node, so they can be compared by identity."""

from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Sequence
from typing import Any
from weakref import WeakValueDictionary

from warplens.ir import ops
from warplens.ir.ops import Op, Scope
from warplens.ir.types import BOOL, U32, Type
from warplens.program.operands import PREDICATE_FILES, Register

_MOST_RECENT_NODES = 300_000
_WARP = Scope.WARP


class Node:
    """An operation on `args`. A `uniform` node has one value for the whole warp.

    `simplest` is what `rules` has made of it, once that is known.
    """

    __slots__ = ("__weakref__", "args", "detail", "op", "simplest", "type", "uniform")

    def __init__(self, op: Op, type: Type, args: tuple["Node", ...], detail: Any, uniform: bool) -> None:
        self.op = op
        self.type = type
        self.args = args
        self.detail = detail
        self.uniform = uniform
        self.simplest: Node | None = None


# Recent nodes are kept, with what is known of them. Older ones are found for as long as something else holds them.
_recent: dict[Hashable, Node] = {}
_older: WeakValueDictionary[Hashable, Node] = WeakValueDictionary()
_leaves: dict[Hashable, Node] = {}


def build(op: Op, type: Type, *args: Node, detail: Hashable = None) -> Node:
    """The node just as it is given. `rules.make` simplifies too."""
    key = (op, type, args, detail)
    node = _recent.get(key)
    if node is None:
        if len(_recent) > _MOST_RECENT_NODES:
            _age()
        uniform = op.scope is _WARP or all(arg.uniform for arg in args)
        node = Node(op, type, args, detail, uniform)
        if _older:
            node = _older.get(_weak_key(node), node)
        _recent[key] = node
    return node


def _age() -> None:
    _older.update((_weak_key(node), node) for node in list(_recent.values()))
    _recent.clear()


def _weak_key(node: Node) -> Hashable:
    """It holds no node, so that a whole expression can be collected at once."""
    return node.op, node.type, node.detail, *map(id, node.args)


def leaf(op: Op, type: Type, detail: Hashable, uniform: bool) -> Node:
    """Leaves are told apart by identity, so they are never forgotten."""
    key = (op, type, detail, uniform)
    return _leaves.get(key) or _leaves.setdefault(key, Node(op, type, (), detail, uniform))


def register_leaf(register: Register) -> Node:
    """A register's value before the instruction, or the basic block, that it is in."""
    return leaf(ops.REGISTER, BOOL if register.file in PREDICATE_FILES else U32, register, register.is_uniform)


def constant(type: Type, bits: int) -> Node:
    return build(ops.CONSTANT, type, detail=bits & type.mask)


def is_constant(node: Node, bits: int) -> bool:
    return node.op is ops.CONSTANT and node.detail == bits & node.type.mask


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


def structure(root: Node) -> str:
    """A text that tells an expression from every other, and is the same in every process."""
    numbers: dict[Node, int] = {}
    rows = []
    for node in walk([root]):
        rows.append((node.op, node.type, node.detail, node.uniform, [numbers[arg] for arg in node.args]))
        numbers[node] = len(numbers)
    return repr(rows)


class Substitution:
    """Maps expressions to new ones, from the leaves up. `known` has the nodes mapped so far, and may be given more.

    `on_operation` gets an old node and its new arguments.
    """

    def __init__(
        self, on_operation: Callable[[Node, Sequence[Node]], Node], on_leaf: Callable[[Node], Node] = lambda node: node
    ) -> None:
        self.known: dict[Node, Node] = {}
        self._on_operation = on_operation
        self._on_leaf = on_leaf

    def __call__(self, root: Node) -> Node:
        known = self.known
        if root not in known:
            for node in walk([root], known):
                args = [known[arg] for arg in node.args]
                known[node] = self._on_operation(node, args) if args else self._on_leaf(node)
        return known[root]
