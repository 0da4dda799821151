"""Encode basic blocks as bytecode. Each instruction is encoded by itself, so no analysis of the others is needed."""

import functools
import hashlib
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from warplens.analysis.cfg.flow import BasicBlock, Flow
from warplens.codegen.blocks.fusion import MemoryEffect
from warplens.codegen.exits import jump_to, service_target
from warplens.codegen.interpreter import handlers
from warplens.codegen.interpreter.handlers import SLOT_BYTES, SLOTS, HandlerBuilder, HandlerWriter, parameter
from warplens.ir import ops
from warplens.ir.effects import (
    Access,
    Atomic,
    Branch,
    Call,
    Control,
    Effect,
    Fence,
    Load,
    Semantics,
    Store,
    Write,
    inputs,
    rewritten,
)
from warplens.ir.nodes import Node, build, structure, walk
from warplens.ir.ops import Op
from warplens.ir.routines import Routine
from warplens.ir.types import Type
from warplens.native.decorators import symbol
from warplens.native.host import Host
from warplens.native.writer import FunctionWriter
from warplens.runtime.state import register_offset

_WORD = 0xFFFFFFFF
_writers: dict[int, tuple[HandlerWriter, tuple[object, ...]]] = {}


class _TooManyValues(Exception):
    """An instruction has more values than there are slots."""


def _named(description: str, writer: HandlerWriter, *details: object) -> int:
    """Register a handler and return its name in bytecode, a negative number that is the same in every process."""
    name = -1 - int.from_bytes(hashlib.sha256(description.encode()).digest()[:8], "little") // 2
    _writers[name] = (writer, details)
    return name


@functools.cache
def _handler(writer: HandlerWriter, *details: Hashable) -> int:
    """Return the name of the handler that `writer` emits when it is given `details`."""
    return _named(f"{writer.__name__}{details}", writer, *details)


@functools.cache
def _operation(op: Op, type: Type, arguments: tuple[Type, ...], detail: Hashable) -> int:
    """Return the name of the handler for an `ir` operation on some types.

    Uniform values are computed in every lane, so one handler serves uniform and varying arguments. Only `FIRST` needs a
    scalar.
    """
    given = [parameter(at, each, uniform=op is ops.FIRST and at == 1) for at, each in enumerate(arguments)]
    node = build(op, type, *given, detail=detail)
    return _named(structure(node), handlers.operation, node)


@functools.cache
def _leaf(node: Node) -> int:
    """Return the name of the handler that loads a leaf which needs no operands."""
    return _named(node.detail.symbol if node.op is ops.ROUTINE else structure(node), handlers.operation, node)


def function_of(name: int, symbol_name: str, host: Host) -> FunctionWriter:
    """Emit the handler with a given name. Bytecode that uses the name must have been encoded in this process."""
    writer, details = _writers[name]
    builder = HandlerBuilder(symbol_name, host)
    writer(builder, *details)
    return builder.finish()


def encode(flow: Flow, blocks: Sequence[BasicBlock]) -> bytes:
    """Encode a region as a word for its budget, the position of each basic block's operations, and the operations.

    The result is empty if an instruction has too many values for the interpreter.
    """
    words = [0] * (1 + len(blocks))
    try:
        for number, block in enumerate(blocks, 1):
            words[number] = len(words)
            _add_block(words, flow, block)
    except _TooManyValues:
        return b""
    return np.array(words, np.int64).tobytes()


def _add_block(words: list[int], flow: Flow, block: BasicBlock) -> None:
    """Append a basic block's operations to `words`: its entry, its instructions, the charge of fuel and its exits."""
    words += (_handler(handlers.enter_block), len(words), len(block.indices))
    for position, pc in enumerate(block.indices):
        meaning = flow.meanings[pc]
        if not isinstance(meaning, Semantics):
            words += (_handler(handlers.charge), position, _handler(handlers.refuse), pc)
            return
        instruction = _encode_instruction(meaning.effects)
        if instruction.needs_pc:
            words += (_handler(handlers.set_pc), pc, position)
        words += instruction.words
    words += (_handler(handlers.charge), len(block.indices))
    for transfer, slots in instruction.transfers:
        if isinstance(transfer, Branch):
            jump = jump_to(flow, block, index := flow.code.index_at[transfer.target])
            words += (_handler(handlers.branch, jump.closes_loop, jump.streams), *slots, index)
        else:
            target = service_target(flow, block, transfer)
            form = transfer.action, len(transfer.scalars), bool(transfer.per_lane), target is not None
            words += (_handler(handlers.control, *form), *slots)
            words += [] if target is None else [target]
    words += (_handler(handlers.fall_through), block.end)


class _Instruction:
    """The bytecode of one instruction.

    `words` compute every value and then write the registers. `transfers` pairs each change of control with the slots of
    its inputs. An instruction that `needs_pc` must be preceded by `set_pc`.
    """

    def __init__(self, effects: tuple[Effect, ...]) -> None:
        self.words: list[int] = []
        self.needs_pc = False
        self._slots: dict[Node, int] = {}
        writes = {effect.register: effect for effect in effects if isinstance(effect, Write)}
        for effect in effects:
            if isinstance(effect, Load | Store | Atomic | Fence | Call):
                self._access(effect)
        self.transfers = []
        for transfer in (effect for effect in effects if isinstance(effect, Branch | Control)):
            self.needs_pc = True
            taken = () if isinstance(transfer, Branch) else (*transfer.scalars, *filter(None, [transfer.per_lane]))
            self.transfers.append((transfer, self._encode_values([transfer.when, *taken])))
        self._encode_values([node for write in writes.values() for node in (write.value, write.when)])
        for register, write in writes.items():
            handler = _handler(handlers.write, write.value.type, register.is_uniform)
            self.words += (
                handler,
                register_offset(register) & _WORD,
                self._slots[write.value],
                self._slots[write.when],
            )

    def _encode_values(self, nodes: Sequence[Node]) -> list[int]:
        """Encode whichever of `nodes` and their arguments have no slot yet. Return the slots of `nodes`."""
        for node in walk(nodes, self._slots):
            self.words += self._encode_value(node)
            self.words.append(self._new_slot(node))
        return [self._slots[node] for node in nodes]

    def _new_slot(self, node: Node) -> int:
        if len(self._slots) + 1 >= SLOTS:
            raise _TooManyValues
        slot = self._slots[node] = (len(self._slots) + 1) * SLOT_BYTES
        return slot

    def _encode_value(self, node: Node) -> Sequence[int]:
        """Encode one operation. The caller appends the result's slot."""
        if node.args:
            handler = _operation(node.op, node.type, tuple([each.type for each in node.args]), node.detail)
            return [handler, *[self._slots[each] for each in node.args]]
        if node.op is ops.REGISTER:
            return _handler(handlers.read, node.type, node.uniform), register_offset(node.detail) & _WORD
        if node.op is ops.CONSTANT:
            return _handler(handlers.constant, node.type.raw), node.detail & _WORD, node.detail >> 32
        if node.op is ops.CONSTANT_WORD:
            return _handler(handlers.constant_word), *node.detail
        if node.op is ops.CLOCK:
            self.needs_pc = True
            return (_handler(handlers.clock),)
        return (_leaf(node),)

    def _access(self, effect: MemoryEffect) -> None:
        """Encode a memory effect: first its inputs, and then the effect with slots for its results."""
        self.needs_pc = True
        slots = self._encode_values(inputs(effect))
        results = () if isinstance(effect, Store | Fence) else effect.results
        self.words += (_access_handler(effect), *slots, *map(self._new_slot, results))


@functools.lru_cache(maxsize=1 << 14)
def _encode_instruction(effects: tuple[Effect, ...]) -> _Instruction:
    return _Instruction(effects)


def _access_handler(effect: MemoryEffect) -> int:
    """Return the name of an access's handler, which all effects share that differ only in their input values."""
    is_uniform = isinstance(effect, Load) and effect.access.is_uniform
    scalars = len(effect.scalars) if isinstance(effect, Call) else 0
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
    look_up_texture = [_kind_of(generic), [(each.type, each.uniform) for each in given], len(results)]
    return _named(repr(look_up_texture), handlers.access, generic, given, results)


def _kind_of(effect: MemoryEffect) -> object:
    """Describe what, apart from the types of its inputs, tells one access's handler from another's."""
    if isinstance(effect, Fence):
        return effect
    if isinstance(effect, Call):
        return effect.routine.symbol if isinstance(effect.routine, Routine) else symbol(effect.routine)
    access: Access = effect.access
    update = [*map(structure, (effect.update, *effect.formals))] if isinstance(effect, Atomic) else None
    return type(effect).__name__, access.space, access.size, access.partial, update
