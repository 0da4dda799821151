"""From a stopped warp to the error that says what happened, and where."""

from warplens.analysis.cfg.flow import Meaning
from warplens.errors import Error, InputError, KernelFault, UnsupportedError
from warplens.ir.effects import Space, Token
from warplens.isa import Refusal
from warplens.launch.completion import MissingInput
from warplens.launch.executable import missing_bank
from warplens.launch.launch import Launch
from warplens.launch.memory.address_book import BOOK
from warplens.launch.memory.address_space import ResidentArguments
from warplens.launch.worker import register_words
from warplens.program.addresses import (
    NARROW_MASK,
    NARROW_WINDOW_BITS,
    STACK_TOP,
    UNDEFINED_FUNCTION,
    WINDOW_BITS,
    Window,
)
from warplens.program.arch import MAX_CLUSTER_BLOCKS, WARP_SIZE
from warplens.program.operands import STACK_POINTER
from warplens.runtime.control.convergence import PathState
from warplens.runtime.state import NAMED_BARRIERS, Block, Stop, Use, Warp, WorkerState

_VERBS = {Use.LOAD: "loads", Use.PARTIAL_LOAD: "loads", Use.STORE: "stores", Use.ATOMIC: "updates"}


def first_lane(lanes: int) -> int:
    return max((lanes & -lanes).bit_length() - 1, 0)


def fault(launch: Launch, warp: Warp, pc: int, lane: int, kind: str, cause: str) -> KernelFault:
    instruction = launch.executable.instructions[pc]
    block = launch.block_coordinates(warp.block.index)
    thread = launch.thread_coordinates(warp.number, lane)
    source = f" ({instruction.source})" if instruction.source else ""
    place = f"{instruction} in {launch.kernel.title}{source}, block {block}, thread {thread}"
    return KernelFault(f"{kind}: {place}: {cause}", kind, instruction.address, block, thread)


def explain(launch: Launch, worker: WorkerState) -> Error:
    warp = Warp.at(worker.warp)
    pc = worker.pc
    lane = worker.lane
    detail = worker.detail
    if worker.stop == Stop.REFUSED:
        return _refusal(launch, pc, launch.executable.flow.meanings[pc])
    if worker.stop == Stop.DEADLOCK:
        return deadlock(launch, warp.block)
    if worker.stop in (Stop.OUT_OF_BOUNDS, Stop.MISALIGNED):
        address = detail % (1 << 64)
        if worker.space == Space.CONSTANT and address >> WINDOW_BITS not in launch.banks:
            return _refusal(launch, pc, MissingInput(missing_bank(address >> WINDOW_BITS)))
        return fault(launch, warp, pc, lane, *_bad_access(launch, worker, address))
    if worker.stop == Stop.BAD_DESCRIPTOR and detail > 0:
        return _refusal(launch, pc, Refusal("im2col, interleaved, TF32 and packed tensor maps are not modelled"))
    if worker.stop == Stop.BAD_DESCRIPTOR:
        cause = (
            "its handle is not that of a Texture or Surface argument" if detail else "its tensor map has another rank"
        )
        return fault(launch, warp, pc, lane, "bad-descriptor", cause)
    if worker.stop == Stop.BAD_TARGET:
        target = (
            "a function that this input does not define"
            if detail == UNDEFINED_FUNCTION
            else f"{detail:#x}, where no code can be entered"
        )
        return fault(launch, warp, pc, lane, "bad-branch", f"it goes to {target}")
    if worker.stop == Stop.CONTROL_STACK and detail == Token.DIVERGED:
        return fault(
            launch,
            warp,
            pc,
            lane,
            "stack-overflow",
            f"the reconvergence stack is full, at {launch.path_capacity} entries",
        )
    if worker.stop == Stop.CONTROL_STACK:
        return fault(
            launch, warp, pc, lane, "bad-branch", f"nothing pushed a {Token(detail).name} point for it to go to"
        )
    if launch.stack_bytes and _overflowed(warp, lane):  # A debug build checks its stack, and traps.
        return fault(launch, warp, pc, lane, *_stack_overflow(launch))
    return fault(launch, warp, pc, lane, "trap", "the kernel stopped itself")


def _refusal(launch: Launch, pc: int, refusal: Meaning) -> Error:
    assert isinstance(refusal, Refusal)
    message = f"can't run {launch.executable.instructions[pc]} in {launch.kernel.title}: {refusal.reason}"
    return InputError(message) if isinstance(refusal, MissingInput) else UnsupportedError(message)


def _overflowed(warp: Warp, lane: int) -> bool:
    return 0 < int(register_words(warp, STACK_POINTER)[lane]) < warp.stack_limit


def _stack_overflow(launch: Launch) -> tuple[str, str]:
    return (
        "stack-overflow",
        f"the thread's stack of {launch.stack_bytes:,} bytes is used up; raise --stack-size (in Python, `stack_size=`)",
    )


def _bad_access(launch: Launch, worker: WorkerState, address: int) -> tuple[str, str]:
    warp = Warp.at(worker.warp)
    window = address >> WINDOW_BITS
    offset = address & 0xFFFFFFFF
    action = f"it {_VERBS[Use(worker.use)]} {worker.size} byte{'s' * (worker.size > 1)}"
    windowed = worker.space not in (Space.GLOBAL, Space.CONSTANT)
    if worker.space == Space.CONSTANT:
        place = f"at offset {offset:#x} of constant bank {window}, which has {launch.bank_table[window, 1]:,} bytes"
    elif windowed and window == Window.SHARED:
        base = launch.kernel.arch.shared_base
        signed = offset - (NARROW_MASK + 1) * (NARROW_MASK // 2 < offset <= NARROW_MASK)
        place = f"at offset {signed - base} of shared memory, which has {launch.shared_bytes - base:,} bytes"
        if 0 < (rank := offset >> NARROW_WINDOW_BITS) < MAX_CLUSTER_BLOCKS:
            place = f"at offset {(offset & NARROW_MASK) - base} of the shared memory of rank {rank}"
            place += f", in a cluster of {launch.record.cluster_blocks} with {launch.shared_bytes - base:,} bytes each"
    elif windowed and window == Window.LOCAL:
        if worker.use == Use.ATOMIC:
            return "out-of-bounds", "atomics don't work on local memory"
        if (
            worker.stop == Stop.OUT_OF_BOUNDS
            and launch.executable.has_calls
            and 0 < warp.stack_limit - offset < 1 << 20
        ):
            return _stack_overflow(launch)
        place = (
            f"at {offset:#x} in local memory, where the thread's stack is from {warp.stack_limit:#x} to {STACK_TOP:#x}"
        )
    elif (found := launch.space.nearest(address)) and not _is_left_out(launch, address):
        place = f"at offset {found[1]} of {found[0].name}, which has {found[0].bytes.size:,} bytes"
    elif _is_left_out(launch, address):
        place = f"at {address:#x}, in an array that an earlier launch was given, but not this one"
    else:
        place = f"at {address:#x}, which is in no buffer" + (" (a null pointer?)" if not window else "")
    if worker.stop == Stop.MISALIGNED:
        return "misaligned", f"{action} {place}; the address must be a multiple of {worker.size}"
    return "out-of-bounds", f"{action} {place}"


def _is_left_out(launch: Launch, address: int) -> bool:
    is_given = any(buffer.address >> WINDOW_BITS == address >> WINDOW_BITS for buffer in launch.space.buffers)
    return not is_given and not isinstance(launch.request.args, ResidentArguments) and BOOK.holds(address)


def _waits(launch: Launch, warp: Warp) -> tuple[int, int, str]:
    """The instruction that holds a warp, a lane that is there, and what it waits for."""
    block = warp.block
    name = next((n for n in range(NAMED_BARRIERS) if block.barriers[n].waiting >> warp.number & 1), None)
    path = warp.paths[0]
    pc, lanes = (warp.pc, warp.active) if warp.active else (path.pc, path.lanes)
    if name is not None:
        barrier = block.barriers[name]
        expected = barrier.expected or block.alive.bit_count()
        wait = (
            f"waits at barrier {name}, which has {barrier.arrivals * WARP_SIZE} of its {expected * WARP_SIZE} threads"
        )
    else:
        members = warp.alive if path.state == PathState.AT_BARRIER else path.waits_for
        wait = f"waits for its lanes {members & warp.alive & ~lanes:#010x}, which wait elsewhere"
    return pc - 1, first_lane(lanes), f"{wait} ({launch.executable.instructions[pc - 1].address:#x})"


def deadlock(launch: Launch, block: Block) -> KernelFault:
    warps = [Warp.at(block.warps[number]) for number in range(launch.warps) if block.alive >> number & 1]
    waits = [_waits(launch, warp) for warp in warps]
    groups: dict[str, list[str]] = {}
    for warp, (_, _, wait) in zip(warps, waits, strict=True):
        groups.setdefault(wait, []).append(str(warp.number))
    story = "; ".join(f"warp {', '.join(numbers)} {wait}" for wait, numbers in groups.items())
    return fault(launch, warps[0], *waits[0][:2], "deadlock", f"no thread of the block can go on: {story}")


def in_running_warp(launch: Launch, block: Block, kind: str, cause: str) -> KernelFault:
    """A fault that belongs to no one instruction, named after where a warp of the block has got to."""
    warp = Warp.at(block.warps[first_lane(block.runnable or block.alive)])
    return fault(launch, warp, warp.pc, first_lane(warp.active), kind, cause)
