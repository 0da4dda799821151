"""A finding: its kind, its place, its cause and its remedy."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from warplens.errors import KernelFault
from warplens.program.source import Frames, SourceLine, is_generated

if TYPE_CHECKING:  # `warplens exec` imports this module only for `KINDS`, and must not load the engine.
    from warplens.launch.launch import Launch
    from warplens.launch.observers import Occurrence
    from warplens.launch.request import Dimensions

KINDS = {
    "missing-wait": "A register is used while an operation of variable latency may still need it",
    "short-stall": "A result is used too few cycles after its producer issued",
    "stale-reuse": "An operand that was kept for reuse is read after its register has been overwritten",
    "lost-carry": "A carry is read that some path never set, or that the compiler has taken from elsewhere",
    "impossible": "No GPU can run an instruction: it has no encoding, or uses a register that the kernel lacks",
    "out-of-bounds": "An access lies outside its memory",
    "misaligned": "An address is not a multiple of the access's size",
    "uninitialized": "A value that was never written reaches a store, an address, a branch or the host",
    "race": "Two threads or streams access the same bytes, one of them writes, and nothing orders them",
    "proxy-fence": "A bulk copy or a matrix instruction reads an ordinary store, with no proxy fence between",
    "leak": "Memory is never freed",
    "async-copy": "What an asynchronous operation uses is touched before the wait that covers it",
    "tensor-memory": "Tensor memory is used before a wait or outside its allocation, or is never freed",
    "barrier": "Only part of a block reaches a barrier",
    "sync-mask": "A collective's member mask does not match the lanes that it involves",
    "deadlock": "No thread can make progress, or a rank of NCCL waits for one that can never come",
    "assert": "An assertion in device code fails",
    "trap": "A kernel stops itself, or asks for what its launch does not allow",
    "stack-overflow": "A thread's stack, or a warp's reconvergence stack, is used up",
    "bad-branch": "A branch, a call or a return goes where no code can be entered",
    "bad-free": "Device code frees an address that malloc did not return, or that is already free",
    "bad-descriptor": "A texture, a tensor map, a matrix descriptor or a child launch does not fit its use",
    "budget": "A launch runs past its limit on instructions, or its child launches fill the device's heap",
    "rank-mismatch": "Ranks of NCCL make calls that do not match",
    "nan": "With --floats: a NaN comes from values that are not NaNs, and reaches global memory",
    "overflow": "With --floats: an infinity comes from finite values, and it or a NaN from it reaches global memory",
    "order-dependent": "The output depends on the order in which threads run",
    "escaped-launch": "Work that a graph depends on went to another stream while the graph was captured",
    "refused-launch": "A program asks for a launch that a GPU refuses, so its kernel never runs",
}


@dataclass(frozen=True)
class Finding:
    """A fault that a check has found in a kernel.

    `address` is that of the instruction at fault, and `related` has the addresses of others that are part of the cause.
    `source` is the user's own line, and `frames` the whole stack of inlined calls, innermost first.

    A finding from a run also has the first `block` and `thread` that met it, the `count` of occurrences, the commands
    that take the debugger there (`debug`), and the seed of the `schedule` if the run had one. Its `sides`
    are that thread's step and, for a race, the other thread's. A NaN `is_from_infinity` if it came from an infinity
    that was an input or a constant, and an infinity `is_logarithm_of_zero` if it was born so. In a whole program,
    `host_calls` has the lines of the host's stacks, innermost first. These four are no part of the public interface.
    """

    kind: str
    kernel: str
    address: int
    message: str
    remedy: str = ""
    source: SourceLine | None = None
    related: tuple[int, ...] = ()
    block: Dimensions | None = None
    thread: Dimensions | None = None
    count: int = 1
    debug: tuple[str, ...] = ()
    schedule: int | None = None
    frames: Frames = ()
    sides: tuple[Occurrence, ...] = field(default=(), repr=False, compare=False)
    is_from_infinity: bool = field(default=False, repr=False, compare=False)
    is_logarithm_of_zero: bool = field(default=False, repr=False, compare=False)
    host_calls: Frames = field(default=(), repr=False, compare=False)

    @property
    def own_line(self) -> SourceLine | None:
        """The line to edit: the kernel's, or the host's call if the kernel has no lines or a compiler wrote them."""
        lines = (each for each in (self.source, *self.host_calls) if each and not is_generated(each.file))
        return next(lines, self.source)

    def as_dict(self) -> dict[str, Any]:
        plain = {key: list(value) if isinstance(value, tuple) else value for key, value in vars(self).items()}
        del plain["sides"], plain["is_from_infinity"], plain["is_logarithm_of_zero"], plain["host_calls"]
        return plain | {"source": self.source and self.source._asdict(), "frames": [f._asdict() for f in self.frames]}


def located(finding: Finding, launch: Launch, first: Occurrence, *others: Occurrence) -> Finding:
    """Return a finding with the thread that met it, and the debugger commands that lead there."""
    return replace(
        finding,
        block=launch.block_coordinates(first.block),
        thread=launch.thread_coordinates(first.warp, first.lane),
        debug=(f"block {first.block}", f"warp {first.warp}", f"finding {finding.address:#x}"),
        schedule=launch.seed or None,
        sides=(first, *others),
    )


def debug_flags(finding: Finding) -> list[str]:
    """Return the options without which the debugger would not come to a finding."""
    return ["--floats"] if finding.kind in ("nan", "overflow") else []


def from_fault(fault: KernelFault, name: str, launch: Launch) -> Finding:
    """Convert the fault that ended a launch of the kernel `name` into a finding."""
    from warplens.launch.faults import lane_of
    from warplens.launch.observers import Occurrence

    code = launch.kernel.code
    instruction = code.instructions[code.index_at.get(fault.address, 0)]
    message = str(fault).removeprefix(f"{fault.kind}: ")
    finding = Finding(
        fault.kind, name, instruction.address, message, source=instruction.source, frames=instruction.frames
    )
    block, warp = launch.warp_of(fault.block, fault.thread)
    lane = lane_of(launch, fault.thread)
    return located(finding, launch, Occurrence(instruction.address, block, warp, lane, is_fault=True))
