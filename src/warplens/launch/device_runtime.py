"""Implement CUDA's device runtime, as `cuda_device_runtime_api.h` declares it.

Grids run in the order of their launches, with tail launches last. That keeps every order that streams and events
promise. Each grid still gets its position in its stream, from which a watched run tells which may overlap.
"""

import ctypes
import functools
import math
from collections.abc import Callable, Hashable
from enum import IntEnum

from warplens.launch.callers import Caller
from warplens.launch.queued import TAIL, ChildGrid, Origin
from warplens.program.addresses import KERNEL_HANDLES, Window
from warplens.program.arch import MAX_BLOCK, MAX_BLOCK_THREADS, MAX_GRID

_NULL_STREAM, _LEGACY_STREAM, _PER_THREAD_STREAM, _TAIL_STREAM, _FIRE_AND_FORGET_STREAM = range(5)
_GRID_SCOPE = 1


class _Status(IntEnum):
    """The values of `cudaError_t` that the device runtime returns."""

    SUCCESS = 0
    MEMORY_ALLOCATION = 2
    INVALID_CONFIGURATION = 9


def call(name: str, thread: Caller) -> int:
    """Run the device runtime's function `name` for one thread. Return its result, and remember any error."""
    name = name.removeprefix("__cudaCDP2").removesuffix("_ptsz")
    errors = thread.launch.queue.errors
    who = _origin(thread)[1:]
    match name:
        case "GetLastError":
            return errors.pop(who, _Status.SUCCESS)
        case "PeekAtLastError":
            return errors.get(who, _Status.SUCCESS)
        case "GetParameterBufferV2":
            return _parameter_buffer(thread)
        case "cudaCGGetIntrinsicHandle":
            return _grid_handle(thread)
    if status := _WITH_STATUS[name](thread):
        errors[who] = status
    return status


def _origin(thread: Caller) -> Origin:
    launch = thread.launch
    block = launch.block_coordinates(thread.warp.block.index)
    address = launch.executable.instructions[thread.pc].address
    return Origin(address, block, launch.thread_coordinates(thread.warp.number, thread.lane))


def _grid_handle(thread: Caller) -> int:
    """Implement `cudaCGGetIntrinsicHandle`, which returns the address of a cooperative grid's workspace."""
    if thread.words[0] != _GRID_SCOPE or not thread.launch.request.cooperative:
        raise thread.fault("trap", "it asks for a grid's handle, which needs a cooperative launch")
    return Window.GRID_WORKSPACE.address


def _parameter_buffer(thread: Caller) -> int:
    """Implement `cudaGetParameterBufferV2`: note the child grid, and allocate a buffer for its parameters.

    The buffer comes from the heap, and is kept until the grid ends, so that no two threads ever write the same one.
    """
    launch = thread.launch
    kernels = launch.program.siblings()
    number = thread.wide(0) - KERNEL_HANDLES
    if not 0 <= number < len(kernels):
        raise thread.fault("bad-descriptor", f"it launches {thread.wide(0):#x}, which is no kernel of its module")
    x, y, z, width, height, depth, shared_mem = thread.words[2:9]
    child = ChildGrid(kernels[number], (x, y, z), (width, height, depth), shared_mem, _origin(thread))
    assert launch.heap
    if not (buffer := launch.heap.allocate(child.kernel.parameter_bytes)):
        raise thread.fault("budget", "the parameters of its grid's launches have filled the device's heap")
    launch.queue.prepared[buffer] = child
    return buffer


def _launch(thread: Caller) -> int:
    """Implement `cudaLaunchDeviceV2`: check the child grid's configuration, and queue it."""
    buffer = thread.wide(0)
    queue = thread.launch.queue
    if not (child := queue.prepared.get(buffer)):
        raise thread.fault("bad-descriptor", f"it launches with {buffer:#x}, which is no parameter buffer")
    kernel = child.kernel
    sizes = zip((*child.grid, *child.block), (*MAX_GRID, *MAX_BLOCK), strict=True)
    threads_fit = math.prod(child.block) <= (kernel.max_threads or MAX_BLOCK_THREADS)
    shared_fits = (kernel.static_shared or 0) + child.shared_mem <= kernel.arch.multiprocessor.shared_per_block
    if not (all(0 < size <= most for size, most in sizes) and threads_fit and shared_fits):
        return _Status.INVALID_CONFIGURATION
    parameters = ctypes.string_at(thread.host(buffer), child.kernel.parameter_bytes)
    children = queue.tail if thread.wide(2) == _TAIL_STREAM else queue.children
    position = queue.take_position(_stream(thread, thread.wide(2)))
    children.append(child._replace(parameters=parameters, origin=_origin(thread), position=position))
    if watcher := thread.launch.child_watcher:
        watcher.launched(thread.warp, thread.lane, position)
    return _Status.SUCCESS


def _stream(thread: Caller, handle: int) -> Hashable:
    """Return the stream that a handle means in a thread. Each block has its own null stream."""
    origin = _origin(thread)
    if handle == _FIRE_AND_FORGET_STREAM:
        return next(thread.launch.queue.handles)
    own = {_NULL_STREAM: origin.block, _LEGACY_STREAM: origin.block, _PER_THREAD_STREAM: origin[1:], _TAIL_STREAM: TAIL}
    return own.get(handle, handle)


def _record_event(thread: Caller) -> int:
    thread.launch.queue.record_event(thread.wide(0), _stream(thread, thread.wide(2)))
    return _Status.SUCCESS


def _wait_for_event(thread: Caller) -> int:
    thread.launch.queue.wait_for_event(_stream(thread, thread.wide(0)), thread.wide(2))
    return _Status.SUCCESS


def allocate(thread: Caller, size: int) -> int:
    """Implement `malloc`. Return the address, or zero if the heap is full."""
    assert thread.launch.heap
    watcher = thread.launch.heap_watcher
    address = thread.launch.heap.allocate(size, is_guarded=watcher is not None)
    if address and watcher:
        watcher.allocated(address, size, thread.pc, thread.warp.block.index, thread.warp.number, thread.lane)
    return address


def _allocate(thread: Caller) -> int:
    """Implement `cudaMalloc`."""
    address = allocate(thread, thread.wide(2))
    thread.write(thread.wide(0), address, 8)
    return _Status.SUCCESS if address else _Status.MEMORY_ALLOCATION


def free(thread: Caller) -> int:
    """Implement `free` and `cudaFree`."""
    assert thread.launch.heap
    address = thread.wide(0)
    if address and not thread.launch.heap.free(address):
        raise thread.fault("bad-free", f"it frees {address:#x}, which malloc did not return or is already free")
    if address and thread.launch.heap_watcher:
        thread.launch.heap_watcher.freed(address, thread.pc)
    return _Status.SUCCESS


def _new_handle(thread: Caller) -> int:
    """Create a stream or an event, by storing a new number through the call's first argument."""
    thread.write(thread.wide(0), next(thread.launch.queue.handles), 8)
    return _Status.SUCCESS


def _answer(value: int, thread: Caller) -> int:
    """Store a 32-bit value through the call's first argument."""
    thread.write(thread.wide(0), value, 4)
    return _Status.SUCCESS


_WITH_STATUS: dict[str, Callable[[Caller], int]] = {
    "LaunchDeviceV2": _launch,
    "Malloc": _allocate,
    "Free": free,
    "GetDevice": functools.partial(_answer, 0),
    "GetDeviceCount": functools.partial(_answer, 1),
    **dict.fromkeys(("StreamCreateWithFlags", "EventCreateWithFlags"), _new_handle),
    "EventRecord": _record_event,
    "StreamWaitEvent": _wait_for_event,
    **dict.fromkeys(("StreamDestroy", "EventDestroy"), lambda _: _Status.SUCCESS),
}
