"""Compile a run of basic blocks into one function.

The function takes a warp and runs it from `Warp.pc`. It leaves the new `pc` there, and returns a `Next`.
Inside a block, values stay in host registers; between blocks they are in the `Warp`.
"""

from collections.abc import Sequence

from warplens.analysis.flow import Block, Flow, Meaning
from warplens.analysis.liveness import BIT
from warplens.codegen import accesses
from warplens.codegen.accesses import STOPPED, WORKER
from warplens.codegen.fusion import Fused
from warplens.codegen.host import Host
from warplens.codegen.lowering import WARP, WHOLE_WARP, Lowering
from warplens.codegen.records import offset_of
from warplens.codegen.state import STREAMING_TURN_INSTRUCTIONS, TURN_INSTRUCTIONS, Next, Warp, Worker, register_offset
from warplens.codegen.variants import ENTRY, Observer
from warplens.codegen.writer import Function
from warplens.ir.effects import Action, Atomic, Branch, Control, Semantics, Space
from warplens.ir.nodes import Node, is_constant
from warplens.ir.types import BOOL
from warplens.program.operands import Register

_SERVICES = "warplens.machine.services"
# When no lanes are elsewhere, these change nothing.
_IDLE_IF_CONVERGED = frozenset({Action.CONVERGE, Action.LEAVE_BARRIER, Action.SYNC_WARP, Action.YIELD})
_PAUSES = frozenset({Action.BLOCK_BARRIER, Action.YIELD, Action.SLEEP})


class Region:
    """The general code of some blocks, which come with the registers that must be kept at their ends."""

    def __init__(self, flow: Flow, blocks: Sequence[tuple[Block, int]], observer: Observer | None) -> None:
        self.flow, self.blocks, self.observer = flow, blocks, observer
        self.starts = {block.start for block, _ in blocks}
        self.active, self.tests_for_whole = "", not observer
        self.out = Function(ENTRY, "i64", [f"ptr {WARP}"])

    def write(self, host: Host) -> Function:
        out, self.host = self.out, host
        out.do(f"{WORKER} = load ptr, ptr {out.at(WARP, offset_of(Warp, 'worker'))}")
        self.warp = out.value(f"ptrtoint ptr {WARP} to i64")
        self.active = self.active or out.get("i32", WARP, Warp, "active")
        self._enter(out.get("i64", WARP, Warp, "pc"))
        for label, statement in (("nowhere", "unreachable"), (STOPPED, "ret i64 0")):
            out.start(label)
            out.do(statement)
        for block, live in self.blocks:
            out.start(f"at{block.start}")
            self._block(block, live)
        return out

    def _enter(self, pc: str) -> None:
        self._switch(pc, "at")

    def _switch(self, pc: str, prefix: str) -> None:
        cases = " ".join(f"i64 {start}, label %{prefix}{start}" for start in sorted(self.starts))
        self.out.do(f"switch i64 {pc}, label %nowhere [{cases}]")

    def _fuse(self, block: Block) -> Fused:
        return Fused(self.flow, block)

    def _compute(self, fused: Fused, order: list[list[Node]]) -> Lowering:
        """Make a block's accesses. `order` has the values that each of its steps is first to need."""
        values = Lowering(self.out, self.host, self.active)
        for step, nodes in zip(fused.steps, order, strict=True):
            for access in step.accesses:
                accesses.emit(values, step.pc, access, fused.needed)
                if self.observer and isinstance(access, accesses.Accessing):
                    self._observe_access(values, self.observer, step.pc, access)
            values.compute(nodes)
        return values

    def _block(self, block: Block, live: int) -> None:
        out, fused, last = self.out, self._fuse(block), block.end - 1
        # Lanes that are elsewhere share the uniform registers.
        kept = {
            r: node
            for r, node in fused.registers.items()
            if r.is_uniform and (r.copy or r.file == "B" or self.active != WHOLE_WARP) or BIT[r.visible] & live
        }
        order = fused.keep(kept.values())
        values = self._compute(fused, order)
        # Everything that reads a register's old value comes before the stores.
        executing = values.executing(fused.steps[-1].guard) if self.observer and fused.steps else None
        prepared = [self._prepare(values, transfer) for transfer in fused.transfers]
        self._write_back(values, kept, order)
        self.fuel = out.value(f"sub i64 {out.get('i64', WARP, Warp, 'fuel')}, {len(fused.steps)}")
        out.store("i64", self.fuel, WARP, offset_of(Warp, "fuel"))
        if self.observer and executing:
            taken = (lanes for t, (lanes, _) in zip(fused.transfers, prepared, strict=True) if isinstance(t, Branch))
            out.call_runtime(self.observer.step, self.warp, last, out.widen(executing), out.widen(next(taken, "0")))
        if len(fused.steps) < len(block.indices):
            out.do(f"ret i64 {out.call_runtime(f'{_SERVICES}.refuse', self.warp, last)}")
            return
        for transfer, (lanes, arguments) in zip(fused.transfers, prepared, strict=True):
            if isinstance(transfer, Branch):
                self._branch(last, transfer, lanes)
            else:
                self._control(last, transfer, lanes, arguments)
        self._go(last, block.end)

    def _observe_access(self, values: Lowering, observer: Observer, pc: int, effect: accesses.Accessing) -> None:
        out, access = self.out, effect.access
        for field, node in (("low", access.low), ("high", access.high)):
            values.store(node, WORKER, offset_of(Worker, field))
        details = access.space.value, access.size, accesses.use_of(effect).value
        out.call_runtime(observer.access, self.warp, pc, out.widen(values.executing(access.when)), *details)

    def _write_back(self, values: Lowering, kept: dict[Register, Node], order: list[list[Node]]) -> None:
        vectors = {r: node for r, node in kept.items() if not r.is_uniform and node.type is not BOOL}
        words = {r: self._new_word(values, r, node) for r, node in kept.items() if r not in vectors}
        if vectors:
            self._write_vectors(values, vectors, order)
        for register, word in words.items():
            self.out.store("i32", word, WARP, register_offset(register))

    def _write_vectors(self, values: Lowering, vectors: dict[Register, Node], order: list[list[Node]]) -> None:
        self._write_groups(values, vectors, values.groups)

    def _write_groups(self, values: Lowering, vectors: dict[Register, Node], groups: Sequence[int]) -> None:
        """If every lane is active, no old value is needed. Observed code is kept short instead."""
        out, partly, end = self.out, self.out.fresh(), self.out.fresh()
        parts = [
            (register_offset(r), group, values.part(node, group)) for r, node in vectors.items() for group in groups
        ]
        if self.tests_for_whole:
            out.require(out.value(f"icmp eq i32 {self.active}, {WHOLE_WARP}"), partly, likely=False)
        if self.tests_for_whole or self.active == WHOLE_WARP:
            for offset, group, new in parts:
                values.store_part(new, WARP, offset, group)
            if not self.tests_for_whole:
                return
            out.jump(end)
            out.start(partly)
        active = {group: values.tests(self.active, group) for group in groups}
        for offset, group, new in parts:
            values.blend_part(new, active[group], WARP, offset, group)
        out.jump(end)
        out.start(end)

    def _new_word(self, values: Lowering, register: Register, node: Node) -> str:
        """A predicate changes only in the active lanes."""
        out = self.out
        if register.is_uniform:
            return values.mask(node) if node.type is BOOL else values.own(node)
        old = out.load("i32", WARP, register_offset(register))
        changes = out.value(f"and i32 {out.value(f'xor i32 {old}, {values.mask(node)}')}, {self.active}")
        return out.value(f"xor i32 {old}, {changes}")

    def _cross(self, target: int) -> None:
        """The active lanes are about to go on together to another block."""

    def _part(self) -> None:
        """The active lanes may be about to go different ways, or to a place that only the runtime knows."""

    def _will_resume(self, pc: int, lanes: str) -> None:
        """These lanes, if there are any, are leaving the function and will go on at `pc` as they are."""

    def _prepare(self, values: Lowering, transfer: Branch | Control) -> tuple[str, list[str]]:
        arguments = []
        if isinstance(transfer, Control):
            arguments = [self.out.widen(values.own(scalar)) for scalar in transfer.scalars]
            if transfer.per_lane:
                values.store(transfer.per_lane, WORKER, offset_of(Worker, "low"))
        return values.executing(transfer.when), arguments

    def _branch(self, pc: int, branch: Branch, lanes: str) -> None:
        out, target = self.out, self.flow.code.index_at[branch.target]
        not_taken, diverged = out.fresh(), out.fresh()
        if not is_constant(branch.when, 1):
            out.require(out.value(f"icmp ne i32 {lanes}, 0"), not_taken, likely=False)
            out.require(out.value(f"icmp eq i32 {lanes}, {self.active}"), diverged)
        self._go(pc, target)
        out.start(diverged)
        self._part()
        self._will_resume(target, lanes)
        self._will_resume(pc + 1, out.value(f"xor i32 {self.active}, {lanes}"))
        out.do(f"ret i64 {out.call_runtime(f'{_SERVICES}.diverge', self.warp, pc, out.widen(lanes), target)}")
        out.start(not_taken)

    def _control(self, pc: int, control: Control, lanes: str, arguments: list[str]) -> None:
        out, skip = self.out, self.out.fresh()
        if control.action in _IDLE_IF_CONVERGED and self.active == WHOLE_WARP:
            return
        out.require(out.value(f"icmp ne i32 {lanes}, 0"), skip, likely=False)
        if control.action in _IDLE_IF_CONVERGED:
            out.require(out.value(f"icmp ne i64 {out.get('i64', WARP, Warp, 'path_count')}, 0"), skip, likely=False)
        target = pc + 1 if control.target is None else self.flow.code.index_at[control.target]
        extra = [target] if control.action in (Action.PUSH, Action.BEGIN_COLLECTIVE) else []
        service = f"{_SERVICES}.on_{control.action.name.lower()}"
        if control.action in _PAUSES and is_constant(control.when, 1):
            self._cross(pc + 1)
            self._will_resume(pc + 1, lanes)
        elif control.action is Action.EXIT:
            out.require(out.value(f"icmp ne i32 {lanes}, {self.active}"), gone := out.fresh(), likely=False)
            self._part()
            self._will_resume(pc + 1, out.value(f"xor i32 {self.active}, {lanes}"))
            out.jump(gone)
            out.start(gone)
        elif control.action is not Action.PUSH:
            self._part()
        result = out.call_runtime(service, self.warp, pc, out.widen(lanes), *arguments, *extra)
        if control.action is Action.PUSH:
            out.branch(out.value(f"icmp ne i64 {result}, 0"), skip, STOPPED)
        else:
            out.do(f"ret i64 {result}")
        out.start(skip)

    def _go(self, origin: int, target: int) -> None:
        """Stay in this function if it has the target, checking on each loop that the warp's turn is not over."""
        out = self.out
        self._cross(target)
        if target <= origin and _streams(self.flow.meanings[target : origin + 1]):
            is_over = out.value(f"icmp sle i64 {self.fuel}, {TURN_INSTRUCTIONS - STREAMING_TURN_INSTRUCTIONS}")
            out.require(is_over, stay := out.fresh(), likely=False)
            self._leave(target, Next.END_TURN)
            out.start(stay)
        if target in self.starts and not self.observer:
            if target > origin:
                out.jump(f"at{target}")
                return
            out.require(out.value(f"icmp sgt i64 {self.fuel}, 0"), leave := out.fresh())
            out.jump(f"at{target}")
            out.start(leave)
        self._leave(target, Next.GO_ON if target > origin else Next.CHECK_FUEL)

    def _leave(self, target: int, outcome: Next) -> None:
        self._will_resume(target, self.active)
        self.out.store("i64", target, WARP, offset_of(Warp, "pc"))
        self.out.do(f"ret i64 {outcome.value}")


def _streams(loop: Sequence[Meaning]) -> bool:
    """Whether a short loop uses global memory, and neither waits for other warps nor signals to them."""
    effects = (e for m in loop[: STREAMING_TURN_INSTRUCTIONS + 1] if isinstance(m, Semantics) for e in m.effects)
    used = [e for e in effects if isinstance(e, accesses.Accessing) and e.access.space in (Space.GLOBAL, Space.GENERIC)]
    is_plain = not any(isinstance(effect, Atomic) or effect.access.volatile for effect in used)
    return bool(used) and is_plain and len(loop) <= STREAMING_TURN_INSTRUCTIONS
