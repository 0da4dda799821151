"""The ways to launch a kernel."""

import ctypes
from typing import Any, NamedTuple

from warplens.dropin import abi
from warplens.dropin.abi import C
from warplens.dropin.calls import Call, Pointer, Record, api, function_of, stream_of
from warplens.dropin.model.code import Function, Shape
from warplens.dropin.model.events import Event
from warplens.dropin.model.findings import refused_launch
from warplens.dropin.model.launches import Launch
from warplens.dropin.model.status import Failure, Status, require
from warplens.dropin.model.system import System
from warplens.launch.request import Dimensions
from warplens.program.names import split_signature


class Configuration(NamedTuple):
    """`events` are to be recorded once the kernel is under way."""

    shape: Shape
    stream: int
    events: tuple[Event, ...] = ()


def sizes(dim3: Any) -> Dimensions:
    return dim3.x, dim3.y, dim3.z


def shape_in(record: Any) -> Shape:
    """From the structure of a launch or of a graph's node, of the driver or the runtime."""
    if hasattr(record, "gridDim"):
        shared = record.sharedMemBytes if hasattr(record, "sharedMemBytes") else record.dynamicSmemBytes
        return Shape(sizes(record.gridDim), sizes(record.blockDim), shared)
    grid = record.gridDimX, record.gridDimY, record.gridDimZ
    return Shape(grid, (record.blockDimX, record.blockDimY, record.blockDimZ), record.sharedMemBytes)


def with_attribute(shape: Shape, which: int, value: Any) -> Shape:
    """The other attributes only steer scheduling and caches."""
    if which == C.CU_LAUNCH_ATTRIBUTE_COOPERATIVE:
        return shape._replace(cooperative=bool(value.cooperative))
    if which == C.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION:
        cluster = sizes(value.clusterDim)
        return shape._replace(cluster=cluster if any(cluster) else None)
    return shape


def configured(record: Any) -> Configuration:
    shape = shape_in(record)
    events = []
    attributes = abi.followed(record, "attrs")
    for entry in (attributes[i] for i in range(record.numAttrs)):
        value = entry.val if hasattr(entry, "val") else entry.value
        shape = with_attribute(shape, entry.id, value)
        if entry.id in (C.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT, C.CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT):
            events.append(Event.of(value.programmaticEvent.event))
    return Configuration(shape, record.stream if hasattr(record, "stream") else record.hStream, tuple(events))


def packed(function: Function, values: Any, extra: Any) -> bytes:
    """The parameters, from a pointer to each, or from the buffer in a list of extra settings."""
    size = function.parameter_bytes
    if extra and extra[0]:
        require(not values)
        return _from_buffer(extra, size)
    require(values or not size)
    data = bytearray(size)
    for position, (offset, length) in enumerate(function.parameters):
        address = values[position]
        require(address)
        data[offset : offset + length] = ctypes.string_at(address, length)
    return bytes(data)


def _from_buffer(extra: Any, size: int) -> bytes:
    settings: dict[int, int] = {}
    while key := extra[2 * len(settings)]:
        require(key not in settings)
        settings[key] = extra[2 * len(settings) + 1]
    buffer = settings.get(C.CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT)
    length = settings.get(C.CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT)
    if not buffer or not length:
        raise Failure(Status.INVALID_VALUE)
    given = ctypes.c_size_t.from_address(length).value
    # A structure of the parameters may have padding at its end.
    require(given <= size + -size % 16, Status.OUT_OF_RESOURCES)
    return ctypes.string_at(buffer, min(given, size)).ljust(size, b"\0")


def _launch(system: System, call: Call, handle: int, chosen: Configuration, values: Any, extra: Any = None) -> None:
    stream = stream_of(system, call, chosen.stream)
    function = None
    try:
        function = function_of(system, call, handle)
        command = Launch(system.policy, stream.context, function, chosen.shape, packed(function, values, extra))
    except Failure as failure:
        if stream.capture:
            stream.capture.is_valid = False
        name = split_signature(function.info.signature)[0] if function else "an unknown kernel"
        raise refused_launch(name, failure) from None
    stream.submit(command)
    for event in chosen.events:
        stream.record(event)
    if system.is_blocking and not stream.capture:
        stream.synchronize()


@api("cuLaunchKernel cuLaunchCooperativeKernel")
def launch(
    handle: int,
    grid_x: int,
    grid_y: int,
    grid_z: int,
    x: int,
    y: int,
    z: int,
    shared: int,
    stream: int,
    values: Pointer,
    extra: Pointer = None,
    *,
    system: System,
    call: Call,
) -> None:
    shape = Shape((grid_x, grid_y, grid_z), (x, y, z), shared, cooperative="Cooperative" in call.name)
    _launch(system, call, handle, Configuration(shape, stream), values, extra)


@api("cuLaunchKernelEx cudaLaunchKernelExC")
def launch_configured(
    configuration: Record, handle: int, values: Pointer, extra: Pointer = None, *, system: System, call: Call
) -> None:
    _launch(system, call, handle, configured(configuration), values, extra)


@api("cudaLaunchKernel __cudaLaunchKernel cudaLaunchCooperativeKernel")
def launch_symbol(
    handle: int, grid: Record, block: Record, values: Pointer, shared: int, stream: int, *, system: System, call: Call
) -> None:
    shape = Shape(sizes(grid), sizes(block), shared, cooperative="Cooperative" in call.name)
    _launch(system, call, handle, Configuration(shape, stream), values)


@api("__cudaPushCallConfiguration", before_init=True)
def push_configuration(grid: Record, block: Record, shared: int, stream: int, *, system: System) -> None:
    system.thread.configurations.append((grid, block, shared, stream))


@api("__cudaPopCallConfiguration", before_init=True)
def pop_configuration(grid: Pointer, block: Pointer, shared: Pointer, stream: int, *, system: System) -> None:
    require(system.thread.configurations, Status.MISSING_CONFIGURATION)
    grid[0], block[0], shared[0], ctypes.c_uint64.from_address(stream).value = system.thread.configurations.pop()
