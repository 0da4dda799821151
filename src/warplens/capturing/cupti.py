"""Subscribe to CUPTI's callbacks, and decode their data. The numbers and layouts come from CUPTI's headers."""

import ctypes
import importlib.util
import os
import struct
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from warplens.capturing.agent import library, source
from warplens.capturing.remote import RemoteThread
from warplens.dropin import abi
from warplens.dropin.abi import C
from warplens.errors import Error, UnsupportedError
from warplens.native.records import size_of
from warplens.program.module import KernelInfo

FUNCTIONS = ("cuptiSubscribe", "cuptiEnableCallback")
_SONAMES = ("libcupti.so.13", "libcupti.so.12")
_MOST_ATTRIBUTES = 64


class Domain(IntEnum):
    """CUPTI's callback domains, and `START`, with which the agent says that it has been loaded."""

    START = source.START_DOMAIN
    DRIVER = source.DRIVER_DOMAIN
    RESOURCE = 3


MODULE_LOADED = 6
MODULE_UNLOADING = 7
PLAIN_LAUNCHES = (307, 442)
COOPERATIVE_LAUNCHES = (477, 478)
EXTENDED_LAUNCHES = (652, 653)
LAUNCHES = (*PLAIN_LAUNCHES, *COOPERATIVE_LAUNCHES, *EXTENDED_LAUNCHES)
_PER_THREAD = (442, 478, 653)
GRAPH_LAUNCHES = (514, 515)
MODULE_LOADS = (18, 19, 20, 21)
CAPTURE_STARTS = (495, 496, 539, 540, 720, 721)
CAPTURE_ENDS = (497, 498)
ALLOCATIONS = (243, 244, 39, 271, 294, 329, 371, 567, 598, 599, 611, 612)
"""These calls return an address through their first parameter. The calls in `MAPPINGS` take an address there."""
MAPPINGS = (301, 379, 551)


class DriverCall(NamedTuple):
    """The entry or exit of a driver call: the useful fields of its `CUpti_CallbackData`."""

    is_exit: int
    parameters: int
    result: int
    symbol: int
    context: int
    correlation_data: int

    @staticmethod
    def of(remote: RemoteThread) -> "DriverCall":
        return DriverCall(*struct.unpack("<I12x4Q8xQ", remote.read(remote.data, size_of(source.CallbackData))))

    def has_succeeded(self, remote: RemoteThread) -> bool:
        return bool(self.is_exit) and not any(remote.read(self.result, 4))


class ModuleEvent(NamedTuple):
    """`CUpti_ModuleResourceData`, with its context."""

    context: int
    number: int
    size: int
    cubin: int

    @staticmethod
    def of(remote: RemoteThread) -> "ModuleEvent":
        context, descriptor = struct.unpack("<Q8xQ", remote.read(remote.data, 24))
        return ModuleEvent(context, *struct.unpack("<I4xQQ", remote.read(descriptor, 24)))


class LaunchCall(NamedTuple):
    """The arguments of a call that launches a kernel. Its parameters are passed in either `pointers` or `extra`."""

    function: int
    grid: Sequence[int]
    block: Sequence[int]
    shared_mem: int
    stream: int
    pointers: int
    extra: int
    cooperative: bool = False
    cluster: Sequence[int] | None = None

    @staticmethod
    def of(remote: RemoteThread, call: DriverCall) -> "LaunchCall":
        if remote.callback in EXTENDED_LAUNCHES:
            launch = _extended(remote, call)
        else:
            function, *sizes, stream, pointers = struct.unpack("<Q7I4xQQ", remote.read(call.parameters, 56))
            is_cooperative = remote.callback in COOPERATIVE_LAUNCHES
            extra = 0 if is_cooperative else remote.word(call.parameters + 56)
            launch = LaunchCall(function, sizes[:3], sizes[3:6], sizes[6], stream, pointers, extra, is_cooperative)
        is_per_thread = not launch.stream and remote.callback in _PER_THREAD
        return launch._replace(stream=C.CU_STREAM_PER_THREAD) if is_per_thread else launch

    def packed(self, remote: RemoteThread, kernel: KernelInfo) -> bytes:
        """Read the kernel's parameters, laid out as the kernel sees them."""
        data = bytearray(kernel.parameter_bytes)
        if self.pointers or not data:
            for number, each in enumerate(kernel.parameters or ()):
                value = remote.read(remote.word(self.pointers + 8 * number), each.size)
                data[each.offset : each.offset + each.size] = value
            return bytes(data)
        options = {}
        place = self.extra
        while key := remote.word(place):
            options[key] = remote.word(place + 8)
            place += 16
        size = min(remote.word(options.get(C.CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT, 0)), len(data))
        data[:size] = remote.read(options.get(C.CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT, 0), size)
        return bytes(data)


def _extended(remote: RemoteThread, call: DriverCall) -> LaunchCall:
    """Decode the arguments of `cuLaunchKernelEx`."""
    place, function, pointers, extra = struct.unpack("<4Q", remote.read(call.parameters, 32))
    config = remote.structure(abi.ctype("CUlaunchConfig_st"), place)
    grid = config.gridDimX, config.gridDimY, config.gridDimZ
    block = config.blockDimX, config.blockDimY, config.blockDimZ
    launch = LaunchCall(function, grid, block, config.sharedMemBytes, config.hStream, pointers, extra)
    kind = abi.ctype("CUlaunchAttribute_st")
    for number in range(min(config.numAttrs, _MOST_ATTRIBUTES)):
        attribute = remote.structure(kind, config.attrs + number * ctypes.sizeof(kind))
        size = attribute.value.clusterDim
        if attribute.id == C.CU_LAUNCH_ATTRIBUTE_COOPERATIVE:
            launch = launch._replace(cooperative=bool(attribute.value.cooperative))
        elif attribute.id == C.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION and size.x:
            launch = launch._replace(cluster=(size.x, size.y, size.z))
    return launch


def _libraries() -> Iterator[str]:
    """List where CUPTI may be: in NVIDIA's wheels, in a toolkit, and then on the program's own search path."""
    wheels = importlib.util.find_spec("nvidia")
    roots = [Path(folder, "cu13") for folder in (wheels and wheels.submodule_search_locations or ())]
    roots += [Path(folder) for folder in (os.environ.get("CUDA_HOME"), "/usr/local/cuda") if folder]
    for root in roots:
        for folder in ("lib", "lib64", "extras/CUPTI/lib64"):
            yield from (str(root / folder / name) for name in _SONAMES if (root / folder / name).exists())
    yield from _SONAMES


def subscribe(remote: RemoteThread) -> int:
    """Subscribe the agent, and return the subscriber's handle. A CUPTI that the program has loaded is preferred."""
    is_loaded = any(remote.load(name, FUNCTIONS, only_if_loaded=True) for name in _SONAMES)
    if not is_loaded and not any(remote.load(path, FUNCTIONS) for path in _libraries()):
        raise UnsupportedError("CUPTI was not found; get it with `pip install nvidia-cuda-cupti`, or set CUDA_HOME")
    subscriber = remote.allocate(8)
    if status := remote.call("cuptiSubscribe", subscriber, library.callback_address(remote.agent_data), 0) & 0xFFFFFFFF:
        raise Error(
            f"CUPTI refused with error {status}; it serves one tool at a time, and must be as new as the driver"
        )
    for callback in LAUNCHES:
        remote.write(
            remote.agent_field("function_offsets") + callback, bytes([1 + 8 * (callback in EXTENDED_LAUNCHES)])
        )
    return remote.word(subscriber)


def enable(remote: RemoteThread, subscriber: int, domain: Domain, callbacks: Iterable[int], on: bool = True) -> None:
    """Turn callbacks on or off. Errors are ignored: an older CUPTI rejects calls that its driver never makes."""
    for callback in callbacks:
        remote.call("cuptiEnableCallback", on, subscriber, domain, callback)
