"""Compile a run of basic blocks into one function.

The function takes a warp and runs it from `Warp.pc`. It leaves the new `pc` there, and returns a `Next`.
Inside a block, values stay in host registers; between blocks they are in the `Warp`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from warplens.analysis.flow import Block, Flow
from warplens.analysis.liveness import BIT
from warplens.codegen import accesses
from warplens.codegen.accesses import STOPPED, WORKER
from warplens.codegen.fusion import Fused, inputs
from warplens.codegen.host import Host
from warplens.codegen.lowering import WARP, Lowering
from warplens.codegen.records import offset_of
from warplens.codegen.state import Next, Warp, Worker, register_offset
from warplens.codegen.writer import TESTS, WORDS, Function
from warplens.ir.effects import Action, Branch, Control, Semantics
from warplens.ir.nodes import Node, is_constant, walk
from warplens.ir.types import BOOL
from warplens.program.operands import Register

ENTRY = "region"
_SERVICES = "warplens.machine.services"
# When no lanes are elsewhere, these change nothing.
_IDLE_IF_CONVERGED = frozenset({Action.CONVERGE, Action.LEAVE_BARRIER, Action.SYNC_WARP, Action.YIELD})


@dataclass(frozen=True)
class Observer:
    """Native functions to call from the code, by their symbols.

    `step(warp, pc, executing, leaving)` comes after an instruction's writes and before its change of control; `leaving`
    has the lanes that take a direct branch.
    `access(warp, pc, lanes, space, size, use)` comes after a memory access, with the addresses in the `Worker`.
    """

    step: str
    access: str


def write(flow: Flow, blocks: Sequence[tuple[Block, int]], host: Host, observer: Observer | None) -> Function:
    """`blocks` come with the registers that must be kept at their ends."""
    return _Region(flow, blocks, host, observer).out


class _Region:
    def __init__(self, flow: Flow, blocks: Sequence[tuple[Block, int]], host: Host, observer: Observer | None) -> None:
        self.flow, self.host, self.observer = flow, host, observer
        self.starts = {block.start for block, _ in blocks}
        out = self.out = Function(ENTRY, "i64", [f"ptr {WARP}"])
        out.do(f"{WORKER} = load ptr, ptr {out.at(WARP, offset_of(Warp, 'worker'))}")
        self.warp = out.value(f"ptrtoint ptr {WARP} to i64")
        self.active = out.get("i32", WARP, Warp, "active")
        cases = " ".join(f"i64 {start}, label %at{start}" for start in sorted(self.starts))
        out.do(f"switch i64 {out.get('i64', WARP, Warp, 'pc')}, label %nowhere [{cases}]")
        for label, statement in (("nowhere", "unreachable"), (STOPPED, "ret i64 0")):
            out.start(label)
            out.do(statement)
        for block, live in blocks:
            out.start(f"at{block.start}")
            self._block(block, live)

    def _block(self, block: Block, live: int) -> None:
        out, fused, last = self.out, Fused(), block.end - 1
        for pc in block.indices:
            if isinstance(meaning := self.flow.meanings[pc], Semantics):
                fused.add(pc, meaning)
        values = Lowering(out, self.host, self.active)
        kept = {
            register: node
            for register, node in fused.registers.items()
            if register.is_uniform or BIT[register.visible] & live
        }
        effects = [*(access for step in fused.steps for access in step.accesses), *fused.transfers]
        needed = set(walk([*kept.values(), *(node for effect in effects for node in inputs(effect))]))
        for step in fused.steps:
            for access in step.accesses:
                accesses.emit(values, step.pc, access)
                if self.observer and isinstance(access, accesses.Accessing):
                    self._observe_access(values, self.observer, step.pc, access)
            values.compute(node for node in walk(step.results, values.values) if node in needed)
        # Everything that reads a register's old value comes before the stores.
        executing = values.executing(fused.steps[-1].guard) if self.observer and fused.steps else None
        prepared = [self._prepare(values, transfer) for transfer in fused.transfers]
        self._write_back(values, kept)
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
            out.store(WORDS, values.lanes(node), WORKER, offset_of(Worker, field), 64)
        details = access.space.value, access.size, accesses.use_of(effect).value
        out.call_runtime(observer.access, self.warp, pc, out.widen(values.executing(access.when)), *details)

    def _write_back(self, values: Lowering, kept: dict[Register, Node]) -> None:
        """If every lane is active, no old value is needed."""
        out = self.out
        vectors = {r: values.lanes(node) for r, node in kept.items() if not r.is_uniform and node.type is not BOOL}
        vectors = {} if self.observer else vectors
        for store in [self._merged(values, r, node) for r, node in kept.items() if r not in vectors]:
            out.store(*store)
        if not vectors:
            return
        out.require(out.value(f"icmp eq i32 {self.active}, -1"), partly := out.fresh(), likely=False)
        for register, new in vectors.items():
            out.store(WORDS, new, WARP, register_offset(register), 64)
        out.jump(end := out.fresh())
        out.start(partly)
        for register in vectors:
            out.store(*self._merged(values, register, kept[register]))
        out.jump(end)
        out.start(end)

    def _merged(self, values: Lowering, register: Register, node: Node) -> tuple[str, str, str, int, int]:
        """The arguments of the store that gives a register its new value, in the active lanes."""
        out, offset = self.out, register_offset(register)
        if register.is_uniform:
            return "i32", values.mask(node) if node.type is BOOL else values.own(node), WARP, offset, 4
        if node.type is BOOL:
            old = out.load("i32", WARP, offset)
            changes = out.value(f"and i32 {out.value(f'xor i32 {old}, {values.mask(node)}')}, {self.active}")
            return "i32", out.value(f"xor i32 {old}, {changes}"), WARP, offset, 4
        active = out.value(f"bitcast i32 {self.active} to {TESTS}")
        new, old = values.lanes(node), out.load(WORDS, WARP, offset, 64)
        return WORDS, out.value(f"select {TESTS} {active}, {WORDS} {new}, {WORDS} {old}"), WARP, offset, 64

    def _prepare(self, values: Lowering, transfer: Branch | Control) -> tuple[str, list[str]]:
        arguments = []
        if isinstance(transfer, Control):
            arguments = [self.out.widen(values.own(scalar)) for scalar in transfer.scalars]
            if transfer.per_lane:
                self.out.store(WORDS, values.lanes(transfer.per_lane), WORKER, offset_of(Worker, "low"), 64)
        return values.executing(transfer.when), arguments

    def _branch(self, pc: int, branch: Branch, lanes: str) -> None:
        out, target = self.out, self.flow.code.index_at[branch.target]
        not_taken, diverged = out.fresh(), out.fresh()
        if not is_constant(branch.when, 1):
            out.require(out.value(f"icmp ne i32 {lanes}, 0"), not_taken, likely=False)
            out.require(out.value(f"icmp eq i32 {lanes}, {self.active}"), diverged)
        self._go(pc, target)
        out.start(diverged)
        out.do(f"ret i64 {out.call_runtime(f'{_SERVICES}.diverge', self.warp, pc, out.widen(lanes), target)}")
        out.start(not_taken)

    def _control(self, pc: int, control: Control, lanes: str, arguments: list[str]) -> None:
        out, skip = self.out, self.out.fresh()
        out.require(out.value(f"icmp ne i32 {lanes}, 0"), skip, likely=False)
        if control.action in _IDLE_IF_CONVERGED:
            out.require(out.value(f"icmp ne i64 {out.get('i64', WARP, Warp, 'path_count')}, 0"), skip, likely=False)
        target = pc + 1 if control.target is None else self.flow.code.index_at[control.target]
        extra = [target] if control.action in (Action.PUSH, Action.BEGIN_COLLECTIVE) else []
        service = f"{_SERVICES}.on_{control.action.name.lower()}"
        result = out.call_runtime(service, self.warp, pc, out.widen(lanes), *arguments, *extra)
        if control.action is Action.PUSH:
            out.branch(out.value(f"icmp ne i64 {result}, 0"), skip, STOPPED)
        else:
            out.do(f"ret i64 {result}")
        out.start(skip)

    def _go(self, origin: int, target: int) -> None:
        """Stay in this function if it has the target, checking on each loop that the warp's turn is not over."""
        out = self.out
        if target in self.starts and not self.observer:
            if target > origin:
                out.jump(f"at{target}")
                return
            out.require(out.value(f"icmp sgt i64 {self.fuel}, 0"), leave := out.fresh())
            out.jump(f"at{target}")
            out.start(leave)
        out.store("i64", target, WARP, offset_of(Warp, "pc"))
        out.do(f"ret i64 {(Next.GO_ON if target > origin else Next.CHECK_FUEL).value}")
