"""Check that an access stays inside the `__device__`, `__constant__` or local variable that its address comes from.

Where an address can come from only one variable of the module, the bounds are constants. Otherwise the registers that
the address passes through get a hidden *tag*, which has the variable's number and the low bits of a local one's start.

The compiler may widen a load or an atomic past a variable's end, so those need only touch their variable.
"""

from collections import defaultdict
from collections.abc import Iterator

from warplens.analysis.cfg.flow import Flow
from warplens.analysis.facts import Facts
from warplens.analysis.origins import Definition, Origins
from warplens.analysis.solver import reachable
from warplens.checks.dynamic.shadows import hidden, raw
from warplens.checks.dynamic.variable_addresses import VariableAddress, VariableAddresses
from warplens.ir import ops
from warplens.ir.effects import Accessing, Atomic, Effect, Load, Semantics, Space, Store, Write
from warplens.ir.nodes import Node
from warplens.ir.types import BOOL, S32, U32
from warplens.ir.values import TRUE, Value, apply, number, select
from warplens.ir.warp import ACTIVE, first
from warplens.launch.instruments import rare_call
from warplens.native.decorators import native
from warplens.native.intrinsics import lowest
from warplens.program.arch import WARP_SIZE
from warplens.program.module import KernelInfo
from warplens.runtime.state import Stop, Use, Warp
from warplens.runtime.stops import stop

_TAG = 2  # The hidden copy that otherwise keeps a register's old value for `--stale`.
_START_BITS = 20  # These are enough for any stack.
_USES = {Load: Use.LOAD, Store: Use.STORE, Atomic: Use.ATOMIC}


@native
def on_overrun(warp: Warp, pc: int, lanes: int, size: int, use: int) -> int:
    """Stop the worker for an access outside its variable.

    The operands are the address's words, the offset in the variable and the variable's number. They stay in place.
    """
    lane = lowest(lanes)
    warp.worker.size = size
    warp.worker.use = use
    stop(warp, pc, Stop.OVERRUN, lane, warp.worker.operands[3 * WARP_SIZE + lane])
    return True


def bounds_checks(kernel: KernelInfo, facts: Facts, flow: Flow, may_tag: bool) -> dict[int, list[Effect]]:
    """Return the effects to add before each of the kernel's instructions. `flow` is its code, relocated for a run."""
    relocated = {i: flow.meanings[flow.code.index_at[facts.code.instructions[i].address]] for i in facts.semantics}
    meanings = {index: meaning for index, meaning in relocated.items() if isinstance(meaning, Semantics)}
    addresses = VariableAddresses(kernel, facts, meanings)
    effects: dict[int, list[Effect]] = defaultdict(list)
    for index, targets in addresses.of_constant_loads().items():
        effects[index] += _check_any(facts.semantics[index].accesses[0], targets)
    if not addresses.leaves and not addresses.sources:
        return effects
    tags = _Tags(Origins(facts, addresses.leaves, addresses.sources))
    for index, meaning in meanings.items():
        for effect in meaning.accesses:
            targets = tags.origins.of(index, effect.access.low)
            if not targets or effect.access.partial or effect.access.space is Space.SHARED:
                continue
            if _is_fixed(targets):
                effects[index] += _check_any(effect, targets)
            elif may_tag and (tag := tags.request(index, effect.access.low, targets)) is not None:
                effects[index].append(_check_tagged(effect, targets, tag))
    for index, write in tags.writes():
        effects[index].append(write)
    return effects


def _is_fixed(targets: frozenset[VariableAddress]) -> bool:
    """Return whether an address with these origins has bounds that are known without a tag."""
    return len(targets) == 1 and all(target.start for target in targets)


def _in_order(targets: frozenset[VariableAddress]) -> list[VariableAddress]:
    return sorted(targets, key=lambda target: target.variable.number)


def _is_outside(effect: Accessing, offset: Value, size: Value) -> Value:
    """Return whether an access at an offset in a variable of `size` bytes has left that."""
    extra = effect.access.size - 1
    if isinstance(effect, Store):
        return (offset >= size) | (offset + extra >= size)
    return offset + extra >= size + extra


def _report(effect: Accessing, is_outside: Value, offset: Value, variable: Value) -> Effect:
    """Report an overrun. A misaligned one is left to the access itself, whose fault is the one that a GPU gives."""
    access = effect.access
    operands = [access.low, access.high, offset.node, variable.node]
    is_aligned = raw(access.low) & access.size - 1 == 0
    when = Value(access.when, BOOL) & is_outside & is_aligned
    return rare_call(on_overrun, access.size, _USES[type(effect)], when=when, operands=operands)


def _check_any(effect: Accessing, targets: frozenset[VariableAddress]) -> list[Effect]:
    """Check that an access is in any of some variables of the module. A report names the first."""
    starts = [(each.variable, raw(each.start)) for each in _in_order(targets) if each.start]
    if any(variable.size > S32.highest for variable, _ in starts):
        return []
    low = raw(effect.access.low)
    is_outside = TRUE
    for variable, start in starts:
        is_outside &= _is_outside(effect, low - start, number(U32, variable.size))
    variable, start = starts[0]
    return [_report(effect, is_outside, low - start, number(U32, variable.number))]


def _check_tagged(effect: Accessing, targets: frozenset[VariableAddress], tag: Value) -> Effect:
    """Check that an access is in the one of some variables that a tag names."""
    low = raw(effect.access.low)
    variable = tag >> _START_BITS
    spare = U32.bits - _START_BITS
    offset = size = in_stack = ((low - tag << spare).view(S32) >> spare).raw
    for position, target in enumerate(_in_order(targets)):
        is_meant = variable == target.variable.number if position else TRUE
        offset = select(is_meant, low - raw(target.start) if target.start else in_stack, offset)
        size = select(is_meant, number(U32, target.variable.size), size)
    return _report(effect, _is_outside(effect, offset, size), offset, variable)


class _Tags:
    """Builds the tags of addresses, and the writes that keep them in the registers' hidden copies."""

    def __init__(self, origins: Origins[VariableAddress]) -> None:
        self.origins = origins
        self._tagged: set[Definition] = set()

    def request(self, index: int, node: Node, targets: frozenset[VariableAddress]) -> Value | None:
        """Return the tag of an instruction's address, and arrange for it to be kept. Return None if no tag fits."""

        def inputs(definition: Definition) -> list[Definition]:
            is_source = definition in self.origins.sources
            return [] if is_source else self._tags_read(definition.at, self.origins.writes[definition].value)

        if any(each.variable.number >> U32.bits - _START_BITS for each in targets):
            return None
        self._tagged |= reachable(self._tags_read(index, node), inputs)
        return self._tag(index, node)

    def writes(self) -> Iterator[tuple[int, Write]]:
        """Yield each write of a tag that the requests need, with the index of its instruction."""
        for definition in sorted(self._tagged):
            write = self.origins.writes[definition]
            if source := self.origins.sources.get(definition):
                tag = _first_tag(source, write.value)
            else:
                tag = self._tag(definition.at, write.value)
            kept = select(Value(write.when, BOOL), tag, hidden(write.register, _TAG))
            kept = first(kept, ACTIVE) if write.register.is_uniform else kept
            yield definition.at, Write(write.register.hidden(_TAG), kept.node, TRUE.node)

    def _tags_read(self, index: int, node: Node) -> list[Definition]:
        """Return the definitions from whose tags that of a node is made."""
        if _is_fixed(self.origins.of(index, node)):
            return []
        deeper = (each for arg in self.origins.pointer_arguments(index, node) for each in self._tags_read(index, arg))
        return [*self.origins.producers(index, node), *deeper]

    def _tag(self, index: int, node: Node) -> Value:
        if _is_fixed(targets := self.origins.of(index, node)):
            return _first_tag(_in_order(targets)[0], node)
        if node.op is ops.REGISTER:
            return hidden(node.detail, _TAG)
        tags = [self._tag(index, arg) for arg in self.origins.pointer_arguments(index, node)]
        if node.op is ops.FIRST:
            return apply(ops.FIRST, U32, tags[0], raw(node.args[1]))
        return select(raw(node.args[0]), *tags) if node.op is ops.SELECT else tags[0]


def _first_tag(target: VariableAddress, address: Node) -> Value:
    """Return the tag that a variable's own address has."""
    tag = number(U32, target.variable.number << _START_BITS)
    return tag if target.start else tag | raw(address) & (1 << _START_BITS) - 1
