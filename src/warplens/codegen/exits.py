"""Emit the exits of a basic block: branches, calls of the runtime's control services, and the fall-through.

This is the only code that decides where fuel is checked, when a time slice ends and what a divergent branch calls.
The interpreter's handlers, baseline code and optimized code all use it, so every tier runs warps in the same order.
"""

from collections.abc import Container, Sequence
from typing import NamedTuple

from warplens.analysis.cfg.flow import BasicBlock, Flow
from warplens.codegen.lowering.accesses import STOPPED
from warplens.codegen.lowering.values import WARP, WHOLE_WARP
from warplens.ir.effects import Action, Atomic, Control, Semantics, Space
from warplens.native.records import offset_of
from warplens.native.writer import FunctionWriter
from warplens.runtime.control import services
from warplens.runtime.state import STREAMING_SLICE_INSTRUCTIONS, TIME_SLICE_INSTRUCTIONS, Next, Warp

# These actions do nothing while the warp has no parked lanes, so their services need not be called then.
IDLE_IF_CONVERGED = frozenset({Action.CONVERGE, Action.LEAVE_BARRIER, Action.SYNC_WARP, Action.YIELD})
_TAKES_TARGET = frozenset({Action.PUSH, Action.BEGIN_COLLECTIVE})


class DirectJump(NamedTuple):
    """A jump to the instruction `target`, which is a number or, in a handler of the interpreter, an LLVM value.

    A jump that `closes_loop` goes backwards. If that loop `streams` through global memory, it gets short time slices.
    """

    target: int | str
    closes_loop: bool = False
    streams: bool = False


def jump_to(flow: Flow, block: BasicBlock, target: int) -> DirectJump:
    """Describe the jump from the end of a basic block to the instruction `target`."""
    closes_loop = target < block.end
    return DirectJump(target, closes_loop, closes_loop and _streams(flow, BasicBlock(target, block.end)))


def service_target(flow: Flow, block: BasicBlock, control: Control) -> int | None:
    """Return the instruction that the service of `control` takes as its last argument, or None if it takes none."""
    if control.action not in _TAKES_TARGET:
        return None
    return block.end if control.target is None else flow.code.index_at[control.target]


def _streams(flow: Flow, loop: BasicBlock) -> bool:
    """Return whether a loop is short, uses global memory, and neither waits for other warps nor signals to them."""
    if len(loop.indices) > STREAMING_SLICE_INSTRUCTIONS:
        return False
    meanings = (each for each in flow.meanings[loop.start : loop.end] if isinstance(each, Semantics))
    used = [e for meaning in meanings for e in meaning.accesses if e.access.space in (Space.GLOBAL, Space.GENERIC)]
    is_plain = not any(isinstance(effect, Atomic) or effect.access.volatile for effect in used)
    return bool(used) and is_plain


def consume_fuel(out: FunctionWriter, instructions: int | str) -> str:
    """Emit code that charges the warp for some instructions. Return the fuel that is left."""
    fuel = out.value(f"sub i64 {out.field('i64', WARP, Warp, 'fuel')}, {instructions}")
    out.store("i64", fuel, WARP, offset_of(Warp, "fuel"))
    return fuel


class ExitHooks:
    """Lets a tier emit code of its own before an exit. Only a tier that keeps registers in a special form needs to."""

    def before_jump(self, target: int | str) -> None:
        """All active lanes are about to go on to the basic block at `target`."""

    def label_of(self, target: int | str) -> str:
        """Return the label that a backward jump to the basic block at `target` goes to."""
        return f"at{target}"

    def before_return(self, target: int | str) -> None:
        """The function is about to return to the scheduler, and the active lanes will resume at `target`."""

    def before_divergence(self, target: int | str, taken: str) -> None:
        """The lanes in the mask `taken` are about to branch to `target`, while the other active lanes fall through."""

    def before_service(self, action: Action, lanes: str, is_conditional: bool) -> None:
        """The runtime is about to carry out `action` for the lanes in the mask `lanes`."""


class Exits(NamedTuple):
    """Emits the exits of one basic block, whose last instruction is `pc`.

    `warp` is the warp's address as an integer, `active` its mask of active lanes, and `fuel` what is left after the
    basic block. `labelled` has the instructions that have a label `at<pc>` in this function, to be jumped to directly.
    """

    out: FunctionWriter
    warp: str
    active: str
    pc: int | str
    fuel: str
    labelled: Container[int | str] = ()
    hooks: ExitHooks = ExitHooks()

    def jump(self, jump: DirectJump) -> None:
        """Send all active lanes to the target. A jump that closes a loop first checks that the time slice goes on."""
        out = self.out
        self.hooks.before_jump(jump.target)
        if jump.streams:
            stay = out.fresh()
            threshold = TIME_SLICE_INSTRUCTIONS - STREAMING_SLICE_INSTRUCTIONS
            out.require(out.value(f"icmp sle i64 {self.fuel}, {threshold}"), stay, likely=False)
            self._return(jump.target, Next.END_SLICE)
            out.start(stay)
        if jump.target in self.labelled:
            if not jump.closes_loop:
                out.jump(f"at{jump.target}")
                return
            out_of_fuel = out.fresh()
            out.require(out.value(f"icmp sgt i64 {self.fuel}, 0"), out_of_fuel)
            out.jump(self.hooks.label_of(jump.target))
            out.start(out_of_fuel)
        self._return(jump.target, Next.CHECK_FUEL if jump.closes_loop else Next.GO_ON)

    def branch(self, jump: DirectJump, taken: str, is_conditional: bool = True) -> None:
        """Send the lanes in the mask `taken` to the target. The code that follows runs if the mask is empty."""
        out = self.out
        not_taken = out.fresh()
        diverged = out.fresh()
        if is_conditional:
            out.require(out.value(f"icmp ne i32 {taken}, 0"), not_taken, likely=False)
            out.require(out.value(f"icmp eq i32 {taken}, {self.active}"), diverged)
        self.jump(jump)
        out.start(diverged)
        self.hooks.before_divergence(jump.target, taken)
        out.do(f"ret i64 {out.call_native(services.diverge, self.warp, self.pc, out.widen(taken), jump.target)}")
        out.start(not_taken)

    def control(self, action: Action, lanes: str, arguments: Sequence[int | str], is_conditional: bool = True) -> None:
        """Call the service of `action` for the lanes in a mask, and return what it returns.

        The code that follows runs if the mask is empty, if the action has nothing to do, or after a successful `PUSH`.
        """
        out = self.out
        if action in IDLE_IF_CONVERGED and self.active == WHOLE_WARP:
            return
        skip = out.fresh()
        if lanes != WHOLE_WARP:
            out.require(out.value(f"icmp ne i32 {lanes}, 0"), skip, likely=False)
        if action in IDLE_IF_CONVERGED:
            out.require(out.value(f"icmp ne i64 {out.field('i64', WARP, Warp, 'path_count')}, 0"), skip, likely=False)
        self.hooks.before_service(action, lanes, is_conditional)
        outcome = out.call_native(services.SERVICES[action], self.warp, self.pc, out.widen(lanes), *arguments)
        if action is Action.PUSH:
            out.branch(out.value(f"icmp ne i64 {outcome}, 0"), skip, STOPPED)
        else:
            out.do(f"ret i64 {outcome}")
        out.start(skip)

    def refuse(self) -> None:
        """Stop the worker, because the instruction at `pc` is not modelled."""
        self.out.do(f"ret i64 {self.out.call_native(services.refuse, self.warp, self.pc)}")

    def _return(self, target: int | str, outcome: Next) -> None:
        self.hooks.before_return(target)
        self.out.store("i64", target, WARP, offset_of(Warp, "pc"))
        self.out.do(f"ret i64 {outcome.value}")
