"""Turn a stopped warp into an error that says what happened, and where."""

import re
from typing import NamedTuple

from warplens.errors import Error, FaultKind, InputError, KernelFault, UnsupportedError
from warplens.ir.effects import Space, Token
from warplens.ir.types import signed
from warplens.isa import Refusal
from warplens.launch.completion import MissingInput
from warplens.launch.executable import missing_bank
from warplens.launch.launch import Launch
from warplens.launch.memory.address_allocator import ADDRESSES
from warplens.launch.memory.address_space import Buffer, ResidentArguments
from warplens.launch.variables import bounded_variables
from warplens.launch.worker import register_words
from warplens.program.addresses import (
    NARROW_MASK,
    NARROW_WINDOW_BITS,
    STACK_TOP,
    UNDEFINED_FUNCTION,
    WINDOW_BITS,
    Window,
)
from warplens.program.arch import MAX_CLUSTER_BLOCKS, TENSOR_COLUMNS, WARP_SIZE
from warplens.program.operands import STACK_POINTER
from warplens.runtime.control.convergence import PathState
from warplens.runtime.state import NAMED_BARRIERS, Block, Stop, UnitError, Use, Warp, WorkerState

_VERBS = {Use.LOAD: "loads", Use.PARTIAL_LOAD: "loads", Use.STORE: "stores", Use.ATOMIC: "updates"}
_VARIABLE_KINDS = {Space.GLOBAL: "__device__", Space.CONSTANT: "__constant__", Space.LOCAL: "local"}
_USUAL_HOST_ADDRESSES = range(1 << 46, 1 << 47)  # Linux on x86-64 puts the heap, the stack and libraries here.


def first_lane(lanes: int) -> int:
    """Return the lowest lane of a mask, or 0 if the mask is empty."""
    return max((lanes & -lanes).bit_length() - 1, 0)


def fault(launch: Launch, warp: Warp, pc: int, lane: int, kind: FaultKind, cause: str) -> KernelFault:
    """Make the error for a fault of one thread at one instruction."""
    instruction = launch.executable.instructions[pc]
    block = launch.block_coordinates(warp.block.index)
    thread = launch.thread_coordinates(warp.number, lane)
    source = f" ({instruction.source})" if instruction.source else ""
    place = f"{instruction} in {launch.kernel.title}{source}, block {block}, thread {thread}"
    return KernelFault(f"{kind}: {place}: {cause}", kind, instruction.address, block, thread)


class _Cause(NamedTuple):
    kind: FaultKind
    text: str


_UNIT_ERRORS: dict[UnitError, _Cause | Refusal] = {
    UnitError.TEXTURE_HANDLE: _Cause("bad-descriptor", "its handle is not that of a Texture or Surface argument"),
    UnitError.TEXTURE_SHAPE: _Cause("bad-descriptor", "its texture or surface has other dimensions, layers or faces"),
    UnitError.MAP_RANK: _Cause("bad-descriptor", "its tensor map has another rank"),
    UnitError.MAP_MODE: _Cause("bad-descriptor", "of it and its tensor map, only one is for im2col"),
    UnitError.MAP_NOT_MODELLED: Refusal(
        "stores of padded elements, the swizzle that flips 8 bytes, and interleaving with im2col are not modelled"
    ),
    UnitError.PRODUCT_DESCRIPTOR: _Cause("bad-descriptor", "its instruction descriptor has no valid shape or types"),
    UnitError.PRODUCT_NOT_MODELLED: Refusal(
        "scales with 64 rows in a block or a depth of 96, and a shifted B that is transposed, are not modelled"
    ),
    UnitError.NO_PAIR: _Cause("bad-descriptor", "it is for a pair of blocks, but a cluster has an odd number"),
    UnitError.PAST_TENSOR_MEMORY: _Cause(
        "out-of-bounds", f"it goes past the {TENSOR_COLUMNS} columns of tensor memory"
    ),
    UnitError.TENSOR_MEMORY_KEPT: _Cause(
        "tensor-memory", "the block has ended, and has not freed this tensor memory with `tcgen05.dealloc`"
    ),
    UnitError.HOST_ALIGNMENT: Refusal(
        "on this processor, an atomic needs an array whose address on the host is a multiple of the atomic's size; "
        "pass a copy of the array"
    ),
}


def explain(launch: Launch, worker: WorkerState) -> Error:
    """Make the error for a worker that has stopped for a fault, a deadlock or a refusal."""
    warp = Warp.at(worker.warp)
    if worker.stop == Stop.DEADLOCK:
        return deadlock(launch, warp.block)
    cause = _cause(launch, worker)
    if isinstance(cause, _Cause):
        return fault(launch, warp, worker.pc, worker.lane, cause.kind, cause.text)
    message = f"can't run {launch.executable.instructions[worker.pc]} in {launch.kernel.title}: {cause.reason}"
    return InputError(message) if isinstance(cause, MissingInput) else UnsupportedError(message)


def _cause(launch: Launch, worker: WorkerState) -> _Cause | Refusal:
    """Return what the kernel did wrong, or else why warplens can't go on."""
    detail = worker.detail
    match worker.stop:
        case Stop.REFUSED:
            meaning = launch.executable.flow.meanings[worker.pc]
            assert isinstance(meaning, Refusal)
            return meaning
        case Stop.OUT_OF_BOUNDS | Stop.MISALIGNED:
            address = detail % (1 << 64)
            if worker.space == Space.CONSTANT and address >> WINDOW_BITS not in launch.banks:
                return MissingInput(missing_bank(address >> WINDOW_BITS))
            if (later := _later_allocation(launch, address)) and worker.stop == Stop.OUT_OF_BOUNDS:
                return Refusal(
                    f"it uses {later.name}, which became reachable only after the kernel had started; this launch is "
                    "observed and can't take that in, so prepare the memory before the launch"
                )
            return _bad_access(launch, worker, address)
        case Stop.OVERRUN:
            return _overrun(launch, worker)
        case Stop.UNIT_ERROR:
            return _UNIT_ERRORS[UnitError(detail)]
        case Stop.BAD_TARGET if detail == UNDEFINED_FUNCTION:
            return _Cause("bad-branch", "it goes to a function that this input does not define")
        case Stop.BAD_TARGET:
            return _Cause("bad-branch", f"it goes to {detail:#x}, where no code can be entered")
        case Stop.CONTROL_STACK if detail == Token.DIVERGED:
            return _Cause("stack-overflow", f"the reconvergence stack is full, at {launch.path_capacity} entries")
        case Stop.CONTROL_STACK:
            return _Cause("bad-branch", f"nothing pushed a {Token(detail).name} point for it to go to")
    if launch.stack_bytes and _overflowed(Warp.at(worker.warp), worker.lane):  # A debug build checks, and traps.
        return _stack_overflow(launch)
    return _Cause("trap", "the kernel stopped itself")


def _overflowed(warp: Warp, lane: int) -> bool:
    """Return whether a thread's stack pointer is below the end of its stack."""
    return 0 < int(register_words(warp, STACK_POINTER)[lane]) < warp.stack_limit


def _stack_overflow(launch: Launch) -> _Cause:
    remedy = "raise --stack-size (in Python, `stack_size=`)"
    return _Cause("stack-overflow", f"the thread's stack of {launch.stack_bytes:,} bytes is used up; {remedy}")


def _bad_access(launch: Launch, worker: WorkerState, address: int) -> _Cause:
    """Describe an access that is out of bounds or misaligned."""
    warp = Warp.at(worker.warp)
    window, offset = divmod(address, 1 << WINDOW_BITS)
    has_windows = worker.space not in (Space.GLOBAL, Space.CONSTANT)
    if worker.space == Space.CONSTANT:
        place = f"at offset {offset:#x} of constant bank {window}, which has {launch.bank_table[window, 1]:,} bytes"
    elif has_windows and window == Window.SHARED:
        place = _shared_place(launch, offset)
    elif has_windows and window == Window.LOCAL:
        if worker.use == Use.ATOMIC:
            return _Cause("out-of-bounds", "atomics don't work on local memory")
        is_just_below = 0 < warp.stack_limit - offset < 1 << 20
        if worker.stop == Stop.OUT_OF_BOUNDS and launch.executable.needs.has_calls and is_just_below:
            return _stack_overflow(launch)
        stack = f"from {warp.stack_limit:#x} to {STACK_TOP:#x}"
        place = f"at {offset:#x} in local memory, where the thread's stack is {stack}"
    else:
        place = _wrapped_place(launch, worker, address) or _global_place(launch, address)
    action = f"{_action(worker)} {place}"
    if worker.stop == Stop.MISALIGNED:
        return _Cause("misaligned", f"{action}; the address must be a multiple of {worker.size}")
    return _Cause("out-of-bounds", action)


def _action(worker: WorkerState) -> str:
    """Begin the description of a bad access."""
    size = "1 byte" if worker.size == 1 else f"{worker.size} bytes"
    return f"it {_VERBS[Use(worker.use)]} {size}"


def _overrun(launch: Launch, worker: WorkerState) -> _Cause:
    """Describe an access that has left its variable. The operands have the address's words, and the offset."""
    from warplens.launch.wrapping import wrap_note

    variable = bounded_variables(launch.kernel)[worker.detail]
    low, high, offset = (worker.operands[row * WARP_SIZE + worker.lane] for row in range(3))
    offset = signed(WINDOW_BITS, offset)
    note = ""
    if variable.space is Space.GLOBAL:
        offset = signed(64, high << WINDOW_BITS | low) - launch.memory.address(variable.name)
        note = wrap_note(offset, variable.size, worker.size)
    name = f"the {_VARIABLE_KINDS[variable.space]} variable `{variable.name}`"
    return _Cause(
        "out-of-bounds", f"{_action(worker)} at offset {offset} of {name}, which has {variable.size:,} bytes{note}"
    )


def _later_allocation(launch: Launch, address: int) -> Buffer | None:
    """Return the buffer at an address, if the program made it reachable only after the launch had started."""
    arguments = launch.request.args
    if not isinstance(arguments, ResidentArguments) or not arguments.current_buffers:
        return None
    known = {id(buffer) for buffer in arguments.buffers}
    later = (buffer for buffer in list(arguments.current_buffers) if id(buffer) not in known)
    return next((buffer for buffer in later if 0 <= address - (buffer.alias or buffer.address) < buffer.size), None)


def _wrapped_place(launch: Launch, worker: WorkerState, address: int) -> str:
    """Describe a global address whose offset has wrapped at 32 bits, or return "" for any other."""
    from warplens.launch.wrapping import wrapped_access

    address = signed(64, address)
    if worker.stop != Stop.OUT_OF_BOUNDS or not (found := wrapped_access(launch, worker.pc, address, worker.size)):
        return ""
    buffer, note = found
    return (
        f"at offset {address - buffer.address} of {buffer_name(launch, buffer)}, which has {buffer.size:,} bytes{note}"
    )


def _shared_place(launch: Launch, offset: int) -> str:
    """Describe an offset in the shared window, for a message."""
    base = launch.kernel.arch.shared_base
    size = launch.shared_bytes - base
    rank = offset >> NARROW_WINDOW_BITS
    if 0 < rank < MAX_CLUSTER_BLOCKS:
        cluster = f"in a cluster of {launch.record.cluster_blocks} with {size:,} bytes each"
        return f"at offset {(offset & NARROW_MASK) - base} of the shared memory of rank {rank}, {cluster}"
    if NARROW_MASK // 2 < offset <= NARROW_MASK:  # A negative offset has wrapped around.
        offset -= NARROW_MASK + 1
    hint = "" if size > 0 else " (the launch gives the size of an `extern __shared__` array)"
    return f"at offset {offset - base} of shared memory, which has {size:,} bytes{hint}"


def _global_place(launch: Launch, address: int) -> str:
    """Describe a global address by the nearest buffer, for a message."""
    if _is_in_unpassed_array(launch, address):
        return f"at {address:#x}, in an array that an earlier launch was given, but not this one"
    if found := launch.space.nearest(address):
        buffer, offset = found
        is_hidden = isinstance(launch.request.args, ResidentArguments) and not buffer.size  # Its name says why.
        if buffer.parts is not None and 0 <= offset < buffer.size:
            is_mapped = any(part.start <= offset < part.end for part in buffer.parts)
            state = "read-only" if is_mapped else "not mapped for this device"
            return f"at offset {offset} of {buffer_name(launch, buffer)}, where the memory is {state}"
        size = "" if is_hidden else f", which has {buffer.size:,} bytes"
        return f"at offset {offset} of {buffer_name(launch, buffer)}{size}"
    hint = "" if address >> WINDOW_BITS else " (a null pointer?)"
    if address in _USUAL_HOST_ADDRESSES:
        hint = " (a pointer to the host's memory, where one to the device's is needed?)"
    return f"at {address:#x}, which is in no buffer{hint}"


def buffer_name(launch: Launch, buffer: Buffer) -> str:
    """Name a buffer, and the parameters that point into it if debug information has their names."""
    pointing = [
        index for index, pointer in launch.pointers() if 0 <= pointer - buffer.address < max(buffer.bytes.size, 1)
    ]
    names = [f"`{name}`" for index in pointing if (name := launch.kernel.parameter_name(index))]
    return f"{buffer.name}, passed as {' and '.join(names)}" if names else buffer.name


def _is_in_unpassed_array(launch: Launch, address: int) -> bool:
    """Return whether an address is in an array that an earlier launch was given, but this one was not."""
    is_given = any(buffer.address >> WINDOW_BITS == address >> WINDOW_BITS for buffer in launch.space.buffers)
    return not is_given and not isinstance(launch.request.args, ResidentArguments) and ADDRESSES.holds(address)


def lane_of(launch: Launch, thread: tuple[int, int, int]) -> int:
    """Return a thread's lane in its warp."""
    x, y, z = thread
    return (x + launch.block[0] * (y + launch.block[1] * z)) % WARP_SIZE


def lane_list(mask: int) -> str:
    """Describe a mask of lanes, as in "lanes 0-15, 20"."""
    runs = [(run.start(), run.end() - 1) for run in re.finditer("1+", f"{mask:032b}"[::-1])]
    listed = ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)
    return f"lanes {listed}" if mask.bit_count() > 1 else f"lane {listed}" if mask else "no lanes"


def _describe_wait(launch: Launch, warp: Warp) -> tuple[int, int, str]:
    """Return the instruction at which a warp is blocked, a lane that is there, and a description of its wait."""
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
        expected = members & warp.alive
        came = f"only {lane_list(lanes)} came, while {lane_list(expected & ~lanes)} went elsewhere"
        wait = f"expects {lane_list(expected)}, but {came}"
    return pc - 1, first_lane(lanes), f"{wait} ({launch.executable.instructions[pc - 1].address:#x})"


def deadlock(launch: Launch, block: Block) -> KernelFault:
    """Make the error for a block in which no warp can run. It says what each warp waits for."""
    warps = [Warp.at(block.warps[number]) for number in range(launch.warps) if block.alive >> number & 1]
    waits = [_describe_wait(launch, warp) for warp in warps]
    groups: dict[str, list[str]] = {}
    for warp, (_, _, wait) in zip(warps, waits, strict=True):
        groups.setdefault(wait, []).append(str(warp.number))
    description = "; ".join(f"warp {', '.join(numbers)} {wait}" for wait, numbers in groups.items())
    return fault(launch, warps[0], *waits[0][:2], "deadlock", f"no thread of the block can go on: {description}")


def in_running_warp(launch: Launch, block: Block, kind: FaultKind, cause: str) -> KernelFault:
    """Make the error for a fault that no single instruction causes. It is placed where one of the block's warps is."""
    warp = Warp.at(block.warps[first_lane(block.runnable or block.alive)])
    return fault(launch, warp, warp.pc, first_lane(warp.active), kind, cause)
