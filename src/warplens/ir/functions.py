"""Named functions. Compiled code inlines their bodies, and pseudocode shows a call such as `rcp(R0)` instead."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ParamSpec

from warplens.ir import ops
from warplens.ir.nodes import Node, Substitution, build, leaf, walk
from warplens.ir.ops import LaneScope
from warplens.ir.rules import READABLE_SIMPLIFIER, make
from warplens.ir.types import Type
from warplens.ir.values import Value

_P = ParamSpec("_P")
_Body = Callable[..., Value]
_signature = functools.cache(inspect.signature)


@dataclass(frozen=True, eq=False, repr=False)
class NamedFunction:
    """The Python function `source`, specialised for its constant `parameters`.

    `body` is the expression that it builds from the leaves in `formals`.
    """

    name: str
    source: _Body
    parameters: tuple[Any, ...]
    formals: tuple[Node, ...]
    body: Node
    result: Type

    def __repr__(self) -> str:
        """Identify the function by a text that is the same in every process."""
        return f"{self.source.__module__}.{self.source.__name__}{self.parameters}{[f.type for f in self.formals]}"

    def inlined(self, arguments: Sequence[Node]) -> Node:
        """Return the body with `arguments` in the place of the formals. It is not simplified any further."""
        body = Substitution(lambda node, args: build(node.op, node.type, *args, detail=node.detail))
        body.known.update(zip(self.formals, arguments, strict=True))
        return body(self.body)

    @functools.cached_property
    def crosses_lanes(self) -> bool:
        """Whether the result depends on the lane's number or on other lanes."""
        return any(node.op is ops.LANE or node.op.scope is not LaneScope.LANE for node in walk([self.body]))

    @property
    def summary(self) -> str:
        """The first paragraph of the source's docstring, which tells users what the name means."""
        return " ".join((inspect.getdoc(self.source) or "").split("\n\n")[0].split())


@dataclass(frozen=True)
class _Formal:
    """A placeholder for an argument that is a `Value`, as opposed to a constant parameter."""

    type: Type


def named(
    name: str | Callable[..., str], is_opaque: bool = False
) -> Callable[[Callable[_P, Value]], Callable[_P, Value]]:
    """Decorate a function so that pseudocode shows it as a call.

    `name` is a string, or a callable that makes the name from the arguments that are not values. Users are shown the
    first paragraph of the function's docstring as the meaning of that name.

    A function that `is_opaque` stays one operation until it is compiled. So it is quick to lift, to analyse and to
    interpret, and any undefined bit of an argument makes its whole result undefined. It must work lane by lane.
    """

    def decorate(source: Callable[_P, Value]) -> Callable[_P, Value]:
        @functools.wraps(source)
        def call(*args: _P.args, **keywords: _P.kwargs) -> Value:
            if not (is_opaque or READABLE_SIMPLIFIER.get()):
                return source(*args, **keywords)
            bound = _signature(source).bind(*args, **keywords)
            bound.apply_defaults()
            signature = tuple(_Formal(arg.type) if isinstance(arg, Value) else arg for arg in bound.args)
            function = _function(name, source, signature)
            nodes = [arg.node for arg in bound.args if isinstance(arg, Value)]
            return Value(make(ops.NAMED, function.body.type, *nodes, detail=function), function.result)

        return call

    return decorate


@functools.cache
def _function(name: str | Callable[..., str], source: _Body, signature: tuple[Any, ...]) -> NamedFunction:
    """Build a named function's body, once for each combination of argument types and constant parameters."""
    args = [_formal(arg.type, position) if isinstance(arg, _Formal) else arg for position, arg in enumerate(signature)]
    parameters = tuple(arg for arg in signature if not isinstance(arg, _Formal))
    token = READABLE_SIMPLIFIER.set(None)
    try:
        result = source(*args)
    finally:
        READABLE_SIMPLIFIER.reset(token)
    formals = tuple(arg.node for arg in args if isinstance(arg, Value))
    spelled = name if isinstance(name, str) else name(*parameters)
    return NamedFunction(spelled, source, parameters, formals, result.node, result.type)


def _formal(type: Type, position: int) -> Value:
    return Value(leaf(ops.FORMAL, type if type.floating else type.raw, position, uniform=False), type)


def is_call(node: Node, function: _Body) -> bool:
    """Whether a node is a call of `function`, which was decorated with `named`."""
    return node.op is ops.NAMED and node.detail.source is inspect.unwrap(function)


def fixup(source: Callable[_P, Value]) -> Callable[_P, Value]:
    """Mark a function that returns its first argument, except for a NaN's bits or a subnormal. Pseudocode omits it."""

    @functools.wraps(source)
    def call(*args: _P.args, **keywords: _P.kwargs) -> Value:
        if READABLE_SIMPLIFIER.get():
            assert isinstance(args[0], Value)
            return args[0]
        return source(*args, **keywords)

    return call
