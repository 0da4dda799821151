"""Emit a kernel's loads, stores, atomics and calls, for the case in which nothing is known of their addresses."""

from collections.abc import Container

from warplens.codegen.blocks.fusion import MemoryEffect
from warplens.codegen.lowering import windows
from warplens.codegen.lowering.operations import scalar_type
from warplens.codegen.lowering.values import WARP, WHOLE_WARP, Lowering
from warplens.codegen.lowering.vectors import WORDS, warp_vector
from warplens.codegen.lowering.windows import DATA, each_lane, lane_word
from warplens.ir.effects import Access, Accessing, Atomic, Call, Fence, Load, RareCall, Space, Store
from warplens.ir.nodes import Node, is_constant, walk
from warplens.ir.routines import Routine
from warplens.native.decorators import NativeFunction, symbol
from warplens.native.records import offset_of
from warplens.native.writer import overload
from warplens.program.addresses import NARROW_MASK
from warplens.program.arch import WARP_SIZE
from warplens.runtime.state import VECTOR_BYTES, Use, WorkerState

WORKER = "%worker"
STOPPED = "stopped"
"""The label that code branches to after a fault. It returns to the scheduler."""
_SHORT_UPDATE = 4  # A shared atomic whose update has at most this many nodes is unrolled over the lanes.


def use_of(effect: Accessing) -> Use:
    """Classify an access for the runtime and the observers."""
    if isinstance(effect, Load):
        return Use.PARTIAL_LOAD if effect.access.partial else Use.LOAD
    return Use.STORE if isinstance(effect, Store) else Use.ATOMIC


def emit(values: Lowering, pc: int | str, effect: MemoryEffect, needed: Container[Node]) -> None:
    """Emit one memory effect, and define its results in `values`.

    An atomic returns old values only if they are `needed`.
    """
    out = values.out
    if isinstance(effect, Fence):
        if effect.wide:
            out.do("fence seq_cst")
        return
    if isinstance(effect, Call):
        _call_routine(values, pc, effect)
        return
    # A GPU does not speculate past a flag's load, and x86 keeps that order too. Arm must be told to.
    is_ordered = _reaches_other_threads(effect) and not values.host.is_x86
    if is_ordered and isinstance(effect, Store):
        out.do("fence release")
    _access(values, pc, effect, needed, is_strong=is_ordered and effect.access.size > 4)
    if is_ordered and isinstance(effect, Load):
        out.do("fence acquire")


def _reaches_other_threads(effect: Accessing) -> bool:
    """Return whether a load or a store may communicate with a block on another host thread, or with the host's code."""
    access = effect.access
    return access.volatile and access.space in (Space.GLOBAL, Space.GENERIC) and not isinstance(effect, Atomic)


def _access(values: Lowering, pc: int | str, effect: Accessing, needed: Container[Node], is_strong: bool) -> None:
    mask = values.executing(effect.access.when)
    if isinstance(effect, Load) and effect.access.is_uniform:
        _load_uniform(values, pc, effect, mask, is_strong)
        return
    for word, node in enumerate(effect.words if isinstance(effect, Store) else ()):
        values.store(node, WORKER, DATA + VECTOR_BYTES * word)
    addresses = [values.lanes(effect.access.low), values.lanes(effect.access.high)]
    if isinstance(effect, Atomic):
        _atomic(values, pc, effect, mask, addresses, any(node in needed for node in effect.results))
    else:
        _call(values, pc, effect.access, windows.STRONG * is_strong + use_of(effect).name, mask, addresses)
    for word, node in enumerate(() if isinstance(effect, Store) else effect.results):
        values.load(node, WORKER, DATA + VECTOR_BYTES * word)


def call_for_word(values: Lowering, pc: int, access: Access, mask: str, addresses: list[str]) -> str:
    """Call the routine of a plain load of one word, and return all its lanes."""
    _call(values, pc, access, Use.LOAD.name, mask, addresses)
    return values.out.load(WORDS, WORKER, DATA, 64)


def load_rows(values: Lowering, pc: int, load: Load, otherwise: str) -> None:
    """Emit a wide load that need only be aligned to words. Where it would fault, it branches to `otherwise` instead."""
    access = load.access
    addresses = [values.lanes(access.low), values.lanes(access.high)]
    _call(values, pc, access, windows.ROWS, values.executing(access.when), addresses, otherwise)
    for word, node in enumerate(load.results):
        values.load(node, WORKER, DATA + VECTOR_BYTES * word)


def take_shortcut(values: Lowering, pc: int | str, call: Call, otherwise: str) -> None:
    """Emit a call of an effect's shortcut, and branch to `otherwise` if the shortcut does not do the work.

    A rare call's shortcut is that no lane makes it.
    """
    if isinstance(call, RareCall):
        if not is_constant(call.when, 0):
            values.out.require(values.out.value(f"icmp eq i32 {values.executing(call.when)}, 0"), otherwise)
        return
    assert call.shortcut
    _invoke(values, pc, call, call.shortcut, "ne", otherwise)


def _call_routine(values: Lowering, pc: int | str, call: Call) -> None:
    """Emit a `Call` effect: clear its result rows, call its routine, and load the results."""
    results = [offset_of(WorkerState, "results") + VECTOR_BYTES * row for row in range(len(call.results))]
    for offset in results:
        values.out.store(WORDS, "zeroinitializer", WORKER, offset, 64)
    _invoke(values, pc, call, call.routine, "eq", STOPPED)
    for node, offset in zip(call.results, results, strict=True):
        values.load(node, WORKER, offset)


def _invoke(
    values: Lowering, pc: int | str, call: Call, routine: Routine | NativeFunction, relation: str, otherwise: str
) -> None:
    """Pass a call's operands to `routine`, unless no lane executes the call.

    The code goes on if the routine's result compares with zero by `relation`, and branches to `otherwise` if not.
    """
    out = values.out
    mask = values.executing(call.when)
    skip = values.out.fresh()
    scalars = [
        values.value_of(node) if node.type.bits == 64 else out.widen(values.value_of(node)) for node in call.scalars
    ]
    rows = [[values.part(node, group) for group in values.groups] for node in call.operands]
    if not is_constant(call.when, 1):
        out.require(out.value(f"icmp ne i32 {mask}, 0"), skip, likely=False)
    for row, parts in enumerate(rows):
        for group, part in enumerate(parts):
            values.store_part(part, WORKER, offset_of(WorkerState, "operands") + VECTOR_BYTES * row, group)
    name = routine.symbol if isinstance(routine, Routine) else symbol(routine)
    arguments = [out.value(f"ptrtoint ptr {WARP} to i64"), str(pc), out.widen(mask), *scalars]
    result = out.call("i64", name, *(("i64", argument) for argument in arguments))
    out.require(out.value(f"icmp {relation} i64 {result}, 0"), otherwise)
    out.jump(skip)
    out.start(skip)


def _call(
    values: Lowering, pc: int | str, access: Access, use: str, mask: str, addresses: list[str], otherwise: str = STOPPED
) -> None:
    """Call the shared routine that checks an access and moves its data. Branch to `otherwise` if it fails."""
    out = values.out
    name = windows.routine_name(use, access.space, access.size)
    vectors = [(WORDS, address) for address in addresses[: 1 + windows.has_high_word(access.space)]]
    done = out.call("i64", name, ("ptr", WARP), ("i64", str(pc)), ("i32", mask), *vectors)
    out.require(out.value(f"icmp ne i64 {done}, 0"), otherwise)


def _load_uniform(values: Lowering, pc: int | str, load: Load, mask: str, is_strong: bool) -> None:
    """Emit a load from a uniform address as one scalar load, with the shared routine as its slow path."""
    out = values.out
    access = load.access
    low = values.value_of(access.low)
    high = values.value_of(access.high)
    slow = out.fresh()
    end = out.fresh()
    low = out.value(f"and i32 {low}, {NARROW_MASK}") if access.space is Space.SHARED else low
    if is_strong:
        out.require("false", slow, likely=False)
    start, limit = windows.window(out, access.space, high, slow)
    offset = out.widen(low)
    out.require(out.ends_within(offset, access.size, limit), slow)
    out.require(out.has_remainder(low, access.size, 0), slow)
    fast = windows.load_whole(out, out.at(start, offset), access.size)
    fast_label = out.current
    out.jump(end)
    out.start(slow)
    addresses = [out.splat("i32", word, WARP_SIZE) for word in (low, high)]
    _call(values, pc, access, windows.STRONG * is_strong + Use.LOAD.name, mask, addresses)
    first = out.widen(out.value(f"and i32 {out.lowest_lane(mask, may_be_empty=True)}, 31"))
    checked = [lane_word(out, WORKER, DATA + VECTOR_BYTES * word, first) for word in range(len(fast))]
    slow_label = out.current
    out.jump(end)
    out.start(end)
    for node, a, b in zip(load.results, fast, checked, strict=True):
        values.define(node, out.value(f"phi i32 [{a}, %{fast_label}], [{b}, %{slow_label}]"))


def _atomic(values: Lowering, pc: int | str, atomic: Atomic, mask: str, addresses: list[str], returns: bool) -> None:
    """Emit an atomic's read-modify-write for each lane in turn. With `returns`, keep the old values.

    A whole warp's short update of shared memory is checked in line and unrolled. Its routine is then the slow path.
    """
    out = values.out
    given = []
    for operand in atomic.operands:
        llvm_type = warp_vector(scalar_type(operand.type))
        given.append(values.value_of(operand) if operand.uniform else out.variable(llvm_type))
        if not operand.uniform:
            out.store(llvm_type, values.lanes(operand), given[-1], align=64)
    end = out.fresh()
    if mask == WHOLE_WARP and atomic.access.space is Space.SHARED and len(list(walk([atomic.update]))) <= _SHORT_UPDATE:
        slow = out.fresh()
        start = _check_shared(values, addresses[0], atomic.access.size, slow)
        for number in range(WARP_SIZE):
            offset = out.value(f"load volatile i32, ptr {out.at(WORKER, offset_of(WorkerState, 'low') + 4 * number)}")
            _update(values, atomic, given, str(number), out.at(start, out.widen(offset)), returns)
        out.jump(end)
        out.start(slow)
    _call(values, pc, atomic.access, Use.ATOMIC.name, mask, addresses)
    with each_lane(out, mask) as lane:
        place = lane_word(out, WORKER, offset_of(WorkerState, "hosts"), lane, "ptr", 8)
        _update(values, atomic, given, lane, place, returns)
    out.jump(end)
    out.start(end)


def _check_shared(values: Lowering, addresses: str, size: int, otherwise: str) -> str:
    """Require that all lanes' shared addresses are valid. Leave them in `WorkerState.low`, and return the base."""
    out = values.out
    start, limit = windows.window(out, Space.SHARED, "", otherwise)
    out.require(out.ends_within("0", size, limit), otherwise)
    offsets = out.value(f"and {WORDS} {addresses}, splat (i32 {NARROW_MASK})")
    out.store(WORDS, offsets, WORKER, offset_of(WorkerState, "low"), 64)
    last = out.narrow(out.value(f"and i64 {out.value(f'sub i64 {limit}, {size}')}, {-size}"))
    aligned = out.value(f"and {WORDS} {offsets}, splat (i32 {-size})")
    lasts = out.splat("i32", last, WARP_SIZE)
    nearest = out.call(WORDS, f"llvm.umin.{overload(WORDS)}", (WORDS, aligned), (WORDS, lasts))
    wrong = out.value(f"xor {WORDS} {nearest}, {offsets}")
    parts = [out.pick("i32", WARP_SIZE, wrong, values.lanes_of(group)) for group in values.groups]
    values.require_none(parts, WHOLE_WARP, otherwise)
    return start


def _update(values: Lowering, atomic: Atomic, given: list[str], lane: str, place: str, returns: bool) -> None:
    """Emit one lane's update of the memory at `place`. Each operand is `given` as a scalar or as a table of lanes.

    A thread block runs on one host thread, so only global memory needs the host's atomic instructions.
    """
    out = values.out
    size = atomic.access.size
    type = f"i{8 * size}"
    shared = atomic.access.space is Space.SHARED
    scalars = Lowering(out, values.host, values.active)
    for formal, operand, value in zip(atomic.formals[1:], atomic.operands, given, strict=True):
        kind = scalar_type(formal.type), formal.type.bits // 8
        scalars.define(formal, value if operand.uniform else lane_word(out, value, 0, lane, *kind))
    again = out.fresh()
    out.jump(again)
    out.start(again)
    old = out.load(type, place) if shared else out.value(f"load atomic {type}, ptr {place} monotonic, align {size}")
    scalars.define(atomic.formals[0], old)
    new = scalars.value_of(atomic.update)
    if shared:
        out.store(type, new, place)
    else:
        swap = out.value(f"cmpxchg ptr {place}, {type} {old}, {type} {new} seq_cst seq_cst")
        out.require(out.value(f"extractvalue {{{type}, i1}} {swap}, 1"), again)
    wide = old if size == 8 else out.value(f"zext {type} {old} to i64")
    target = out.value(f"mul i64 {lane}, 4")
    if returns:
        for word in range(len(atomic.results)):
            part = out.narrow(out.value(f"lshr i64 {wide}, {32 * word}"))
            out.store("i32", part, out.at(WORKER, target), DATA + VECTOR_BYTES * word)
