"""The expression graph behind values. Equal expressions are one node, so they can be compared by identity."""

import functools
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any
from weakref import WeakValueDictionary

from warplens import collector
from warplens.ir import ops
from warplens.ir.ops import LaneScope, Op
from warplens.ir.types import BOOL, U32, Type
from warplens.program.operands import PREDICATE_FILES, Register

_MOST_RECENT_NODES = 300_000
_WARP = LaneScope.WARP
_is_uniform = attrgetter("uniform")


class Node:
    """An operation on `args`. A `uniform` node has one value for the whole warp.

    `simplest` caches the node that `rules.make` simplifies this one to.
    """

    __slots__ = ("__weakref__", "args", "detail", "op", "simplest", "type", "uniform")

    def __init__(self, op: Op, type: Type, args: tuple["Node", ...], detail: Any, uniform: bool) -> None:
        self.op = op
        self.type = type
        self.args = args
        self.detail = detail
        self.uniform = uniform
        self.simplest: Node | None = None


# The interning tables. Recent nodes are held strongly, which preserves their cached simplifications. Older nodes are
# held weakly, and can be found for as long as something else refers to them.
_recent: dict[Hashable, Node] = {}
_older: WeakValueDictionary[Hashable, Node] = WeakValueDictionary()
_leaves: dict[Hashable, Node] = {}


def build(op: Op, type: Type, *args: Node, detail: Hashable = None) -> Node:
    """Return the node for an operation, without simplifying it. `rules.make` also simplifies."""
    key = (op, type, args, detail)
    node = _recent.get(key)
    if node is None:
        if len(_recent) > _MOST_RECENT_NODES:
            _age()
        uniform = op.scope is _WARP or all(map(_is_uniform, args))
        node = Node(op, type, args, detail, uniform)
        if _older:
            node = _older.get(_weak_key(node), node)
        _recent[key] = node
        collector.exempt((node, args, key))
    return node


def _age() -> None:
    """Move all recent nodes to the weak table. They forget their simplifications, the only cycles among nodes."""
    for node in list(_recent.values()):
        _older[_weak_key(node)] = node
        node.simplest = None
    _recent.clear()


def _weak_key(node: Node) -> Hashable:
    """Return a node's key in the weak table. The key refers to no node, so a whole expression can be freed at once."""
    return node.op, node.type, node.detail, *map(id, node.args)


def leaf(op: Op, type: Type, detail: Hashable, uniform: bool) -> Node:
    """Return the node for a leaf. Leaves are compared by identity, so they are never freed."""
    key = (op, type, detail, uniform)
    return _leaves.get(key) or _leaves.setdefault(key, Node(op, type, (), detail, uniform))


@functools.cache
def register_leaf(register: Register) -> Node:
    """Return the leaf for a register's value at the start of the current instruction or basic block."""
    return leaf(ops.REGISTER, BOOL if register.file in PREDICATE_FILES else U32, register, register.is_uniform)


def constant(type: Type, bits: int) -> Node:
    return build(ops.CONSTANT, type, detail=bits & type.mask)


def is_constant(node: Node, bits: int) -> bool:
    return node.op is ops.CONSTANT and node.detail == bits & node.type.mask


def walk(roots: Iterable[Node], known: Container[Node] = ()) -> Iterator[Node]:
    """Yield each node under `roots` once, arguments first. Nodes in `known` are neither yielded nor entered."""
    seen: set[Node] = set()
    stack: list[Node | None] = [*roots]
    stack.reverse()
    while stack:
        node = stack.pop()
        if node is None:  # The node below this mark has had its arguments yielded.
            yield stack.pop()  # type: ignore[misc]
        elif node not in seen and node not in known:
            seen.add(node)
            if node.args:
                stack += (node, None, *node.args[::-1])
            else:
                yield node


def structure(root: Node) -> str:
    """Serialise an expression to a text that identifies it, and is the same in every process."""
    numbers: dict[Node, int] = {}
    rows = []
    for node in walk([root]):
        rows.append((node.op, node.type, node.detail, node.uniform, [numbers[arg] for arg in node.args]))
        numbers[node] = len(numbers)
    return repr(rows)


class Substitution:
    """Rebuilds expressions from the leaves up.

    `on_operation` gets an old node and its new arguments, and `on_leaf` gets a leaf. `known` maps the nodes that have
    been replaced so far, and a caller may add entries of its own.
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
