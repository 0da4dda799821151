"""The ways to launch a kernel."""

import ctypes
import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from warplens.dropin import abi
from warplens.dropin.abi import C
from warplens.dropin.calls import ApiCall, Pointer, Record, api, function_of, stream_of
from warplens.dropin.checking.cursor import Dependency
from warplens.dropin.checking.reports import refused_launch
from warplens.dropin.cuda import launch_attributes
from warplens.dropin.cuda.launch_attributes import Target, sizes, with_attribute
from warplens.dropin.loading import shortcuts
from warplens.dropin.loading.state import Shortcut
from warplens.dropin.model import repeats
from warplens.dropin.model.code import Function, LaunchConfig
from warplens.dropin.model.events import Event
from warplens.dropin.model.graph_rules import EDGE_DATA
from warplens.dropin.model.launches import KernelLaunch
from warplens.dropin.model.streams import Stream
from warplens.dropin.model.system import System
from warplens.dropin.session import not_run
from warplens.dropin.status import Failure, Status, require
from warplens.program.arch import MAX_BLOCK, MAX_BLOCK_THREADS, MAX_GRID
from warplens.program.names import split_signature

_NO_CODE = "a kernel was launched that has no code for this GPU"
_EVENT_ATTRIBUTES = (C.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT, C.CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT)


class ConfiguredLaunch(NamedTuple):
    """A launch's configuration and stream. `attributes` has the value of each launch attribute, by its number."""

    config: LaunchConfig
    stream: int
    attributes: Mapping[int, Any] = {}


def config_in(record: Any) -> LaunchConfig:
    """Read the configuration from the driver's or the runtime's structure for a launch or a kernel node."""
    if hasattr(record, "gridDim"):
        shared = record.sharedMemBytes if hasattr(record, "sharedMemBytes") else record.dynamicSmemBytes
        return LaunchConfig(sizes(record.gridDim), sizes(record.blockDim), shared)
    grid = record.gridDimX, record.gridDimY, record.gridDimZ
    return LaunchConfig(grid, (record.blockDimX, record.blockDimY, record.blockDimZ), record.sharedMemBytes)


def configured(record: Any) -> ConfiguredLaunch:
    """Read a `CUlaunchConfig` or a `cudaLaunchConfig_t`, with its attributes."""
    config = config_in(record)
    values = {}
    entries = abi.typed_pointer(record, "attrs") if record.numAttrs else ()
    for entry in (entries[i] for i in range(record.numAttrs)):
        value = values[entry.id] = entry.val if hasattr(entry, "val") else entry.value
        config = with_attribute(config, entry.id, value)
    return ConfiguredLaunch(config, record.stream if hasattr(record, "stream") else record.hStream, values)


def packed(function: Function, values: Any, extra: Any) -> bytes:
    """Return a kernel's parameter bytes, from the pointers in `values` or from the buffer that `extra` describes."""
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
        require(key in (C.CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT, C.CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT))
        settings[key] = extra[2 * len(settings) + 1]
    buffer = settings.get(C.CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT)
    length = settings.get(C.CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT)
    if not buffer or not length:
        require(not size)
        return b""
    given = ctypes.c_size_t.from_address(length).value
    # A structure of the parameters may have padding at its end.
    require(given <= size + -size % 16, Status.OUT_OF_RESOURCES)
    return ctypes.string_at(buffer, min(given, size)).ljust(size, b"\0")


def _require_context(system: System, call: ApiCall, function: Function, stream: Stream) -> None:
    """Require a module's function to run in the module's context, and a runtime launch on the current device."""
    if function.code.context not in (None, stream.context):
        raise Failure(Status.INVALID_HANDLE, "the stream and the function belong to different contexts")
    if call.is_runtime and system.visible_count > 1:
        current, own = system.current(for_runtime=True).device, stream.context.device
        if current is not own:
            cause = f"the stream belongs to device {own.ordinal}, but the current device is {current.ordinal}"
            raise Failure(Status.INVALID_HANDLE, cause)


def _check_attributes(launch: ConfiguredLaunch, stream: Stream) -> None:
    for which, value in launch.attributes.items():
        if which == C.CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE:
            require(stream.capture, Status.NOT_SUPPORTED)
        launch_attributes.check(which, value, Target.LAUNCH, stream.context.device)
        if which in _EVENT_ATTRIBUTES:
            flags = Event.of(value.programmaticEvent.event).flags
            require(flags & C.CU_EVENT_DISABLE_TIMING and not flags & C.CU_EVENT_INTERPROCESS, Status.NOT_SUPPORTED)
            require(not value.programmaticEvent.flags, Status.ILLEGAL_STATE)
        elif which == C.CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION and any(sizes(value.preferredClusterDim)):
            axes = zip(
                launch.config.grid, sizes(value.preferredClusterDim), launch.config.cluster or (1, 1, 1), strict=True
            )
            divides = all(own and size and not size % own and not blocks % size for blocks, size, own in axes)
            require(divides, Status.INVALID_CLUSTER_SIZE)


def _submit_with_attributes(command: KernelLaunch, attributes: Mapping[int, Any], stream: Stream) -> None:
    """Submit a launch, give its attributes to its node if it is captured, and record the events that they name."""
    overlap = attributes.get(C.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
    command.overlaps_previous = overlap is not None and bool(overlap.programmaticStreamSerializationAllowed)
    previous = stream.capture.latest.get(stream) if stream.capture else None
    stream.submit(command)
    if stream.capture:
        node = stream.capture.latest[stream]
        kept = (which for which in attributes if launch_attributes.applies(which, Target.NODE))
        node.attributes |= {which: bytes(attributes[which]) for which in kept}
        if command.overlaps_previous and previous in node.dependencies and isinstance(previous.command, KernelLaunch):
            node.dependencies[previous] = EDGE_DATA[Dependency.PROGRAMMATIC]
    if (value := attributes.get(C.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT)) is not None:
        at_start = value.programmaticEvent.triggerAtBlockStart
        dependency = Dependency.PROGRAMMATIC_AFTER_START if at_start else Dependency.PROGRAMMATIC
        stream.record(Event.of(value.programmaticEvent.event), dependency)
    if (value := attributes.get(C.CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT)) is not None:
        stream.record(Event.of(value.launchCompletionEvent.event), Dependency.AFTER_START)


def _fits_any_kernel(config: LaunchConfig) -> bool:
    """Whether a launch's sizes are within the device's limits. Before CUDA 13 the runtime has a status for that."""
    axes = zip((*config.grid, *config.block), (*MAX_GRID, *MAX_BLOCK), strict=True)
    return all(0 < size <= most for size, most in axes) and math.prod(config.block) <= MAX_BLOCK_THREADS


def _launch(
    system: System, call: ApiCall, handle: int, launch: ConfiguredLaunch, values: Any, extra: Any = None
) -> None:
    stream = stream_of(system, call, launch.stream)
    function = None
    try:
        function = function_of(system, call, handle)
        _require_context(system, call, function, stream)
        if launch.attributes:
            _check_attributes(launch, stream)
        command = KernelLaunch(system.policy, stream.context, function, launch.config, packed(function, values, extra))
    except Failure as failure:
        if stream.capture:
            stream.capture.is_valid = False
        if failure.status == Status.NO_BINARY_FOR_GPU:
            not_run(_NO_CODE)
        if failure.status == Status.INVALID_VALUE and call.release < 13 and not _fits_any_kernel(launch.config):
            failure.status = Status.INVALID_CONFIGURATION
        name = split_signature(function.info.signature)[0] if function else "an unknown kernel"
        raise refused_launch(name, failure) from None
    if launch.attributes:
        _submit_with_attributes(command, launch.attributes, stream)
    else:
        stream.submit(command)
    if system.is_blocking and not stream.capture:
        stream.synchronize()
    elif not launch.attributes and repeats.is_repeated((call, handle, launch.config, launch.stream)):
        _list_repeat(system, call, handle, launch, stream, command)


def _list_repeat(
    system: System, call: ApiCall, handle: int, launch: ConfiguredLaunch, stream: Stream, command: KernelLaunch
) -> None:
    """Let native code repeat a launch, if it has just run at once and nothing else is going on."""
    shortcut = shortcuts.flags_of(call.symbol)
    is_quiet = not (system.captures.active or any(each.work.busy or each.work.fault for each in system.contexts))
    if shortcut and is_quiet and (repeater := command.repeater()):
        config = launch.config
        flavor = shortcut & (Shortcut.RUNTIME | Shortcut.PER_THREAD)
        key = (handle, *config.grid, *config.block, config.shared_mem, launch.stream, flavor)
        repeats.add(key, repeater, command.function.parameters, functools.partial(stream.submit, command))


@api("cuLaunchKernel cuLaunchCooperativeKernel")
def launch_kernel(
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
    call: ApiCall,
) -> None:
    config = LaunchConfig((grid_x, grid_y, grid_z), (x, y, z), shared, cooperative="Cooperative" in call.name)
    _launch(system, call, handle, ConfiguredLaunch(config, stream), values, extra)


@api("cuLaunchKernelEx cudaLaunchKernelExC")
def launch_configured(
    configuration: Record, handle: int, values: Pointer, extra: Pointer = None, *, system: System, call: ApiCall
) -> None:
    _launch(system, call, handle, configured(configuration), values, extra)


@api("cudaLaunchKernel __cudaLaunchKernel cudaLaunchCooperativeKernel")
def launch_symbol(
    handle: int,
    grid: Record,
    block: Record,
    values: Pointer,
    shared: int,
    stream: int,
    *,
    system: System,
    call: ApiCall,
) -> None:
    config = LaunchConfig(sizes(grid), sizes(block), shared, cooperative="Cooperative" in call.name)
    _launch(system, call, handle, ConfiguredLaunch(config, stream), values)


@api("__cudaPushCallConfiguration", before_init=True)
def push_configuration(grid: Record, block: Record, shared: int, stream: int) -> None:
    """`loading.shortcuts` serves this call and the next, and leaves only their failures to Python."""
    raise Failure(Status.OUT_OF_MEMORY)


@api("__cudaPopCallConfiguration", before_init=True)
def pop_configuration(grid: int, block: int, shared: int, stream: int) -> None:
    raise Failure(Status.MISSING_CONFIGURATION)
