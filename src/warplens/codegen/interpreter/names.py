"""Name the interpreter's handlers. A name is a negative number that is the same in every process."""

import functools
import hashlib
from collections.abc import Hashable, Sequence
from dataclasses import replace

from warplens.codegen.blocks.fusion import MemoryEffect
from warplens.codegen.interpreter import handlers
from warplens.codegen.interpreter.handlers import HandlerBuilder, HandlerWriter, parameter
from warplens.ir import ops
from warplens.ir.effects import Access, Atomic, Call, Fence, Load, rewritten
from warplens.ir.nodes import Node, build, constant, structure
from warplens.ir.ops import Op
from warplens.ir.routines import Routine
from warplens.ir.types import BOOL, Type
from warplens.native.decorators import symbol
from warplens.native.host import Host
from warplens.native.writer import FunctionWriter

_writers: dict[int, tuple[HandlerWriter, tuple[object, ...]]] = {}
_accesses: dict[Hashable, int] = {}


def _named(description: str, writer: HandlerWriter, *details: object) -> int:
    """Register a handler and return its name."""
    name = -1 - int.from_bytes(hashlib.sha256(description.encode()).digest()[:8], "little") // 2
    _writers[name] = (writer, details)
    return name


def function_of(name: int, symbol_name: str, host: Host) -> FunctionWriter:
    """Emit the handler with a given name. Bytecode that uses the name must have been encoded in this process."""
    writer, details = _writers[name]
    builder = HandlerBuilder(symbol_name, host)
    writer(builder, *details)
    return builder.finish()


@functools.cache
def of_writer(writer: HandlerWriter, *details: Hashable) -> int:
    """Name the handler that `writer` emits when it is given `details`."""
    return _named(f"{writer.__name__}{details}", writer, *details)


@functools.cache
def of_operation(op: Op, type: Type, arguments: tuple[Type, ...], detail: Hashable, then: Op | None) -> int:
    """Name the handler for an `ir` operation on some types. With `then`, it also negates or canonicalizes the result.

    Uniform values are computed in every lane, so one handler serves uniform and varying arguments. Only `FIRST` needs a
    scalar.
    """
    given = [parameter(at, each, uniform=op is ops.FIRST and at == 1) for at, each in enumerate(arguments)]
    node = build(op, type, *given, detail=detail)
    if then:
        node = build(then, type, node, *[constant(BOOL, 1)] * (then is ops.XOR))
    return _named(structure(node), handlers.operation, node, given)


@functools.cache
def of_leaf(node: Node) -> int:
    """Name the handler that loads a leaf which needs no operands."""
    return _named(node.detail.symbol if node.op is ops.ROUTINE else structure(node), handlers.operation, node, ())


def of_access(effect: MemoryEffect, inputs: Sequence[Node]) -> int:
    """Name an access's handler, which all effects share that differ only in the values of their `inputs`."""
    is_uniform = isinstance(effect, Load) and effect.access.is_uniform
    scalars = len(effect.scalars) if isinstance(effect, Call) else 0
    results = len(effect.results) if isinstance(effect, Load | Atomic | Call) else 0
    form = _kind_of(effect), is_uniform, scalars, results, *[node.type for node in inputs]
    if form not in _accesses:
        _accesses[form] = _named(repr(form), handlers.access, *_generic(effect, is_uniform, scalars))
    return _accesses[form]


def _generic(effect: MemoryEffect, is_uniform: bool, scalars: int) -> tuple[MemoryEffect, list[Node], Sequence[Node]]:
    """Return an effect with a handler's parameters for its inputs and its results, and then those parameters."""
    given: list[Node] = []

    def replaced(node: Node) -> Node:
        # A call takes its test first, and then its scalars. An access takes its address first.
        needs_scalar = is_uniform and len(given) < 2 or 0 < len(given) <= scalars
        given.append(parameter(len(given), node.type, needs_scalar))
        return given[-1]

    generic = rewritten(effect, replaced)
    results: tuple[Node, ...] = ()
    if isinstance(generic, Load | Atomic | Call):
        results = tuple(parameter(-1 - at, each.type, is_uniform) for at, each in enumerate(generic.results))
        generic = replace(generic, results=results)
    return generic, given, results


def _kind_of(effect: MemoryEffect) -> Hashable:
    """Describe what, apart from the types of its inputs, tells one access's handler from another's."""
    if isinstance(effect, Fence):
        return effect
    if isinstance(effect, Call):
        return effect.routine.symbol if isinstance(effect.routine, Routine) else symbol(effect.routine)
    access: Access = effect.access
    update = tuple(map(structure, (effect.update, *effect.formals))) if isinstance(effect, Atomic) else None
    return type(effect).__name__, access.space, access.size, access.partial, access.volatile, update
