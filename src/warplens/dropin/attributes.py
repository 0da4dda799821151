"""What the device says of itself. Sizes that do not follow from the architecture are an H100's."""

import ctypes
import functools

from warplens.dropin import device, headers
from warplens.dropin.allocations import TOTAL_BYTES
from warplens.dropin.calls import Failure, Int, Ints, Status, Word, Words, api, write_text
from warplens.dropin.contexts import require_device
from warplens.launch.constants import MULTIPROCESSORS
from warplens.program.addresses import CONSTANT_BANK_BYTES
from warplens.program.arch import MAX_BLOCK, MAX_BLOCK_REGISTERS, MAX_BLOCK_THREADS, MAX_GRID, WARP_SIZE

_UUID = b"warplens-device0"
_PRESENT = """GPU_OVERLAP CAN_MAP_HOST_MEMORY CONCURRENT_KERNELS UNIFIED_ADDRESSING STREAM_PRIORITIES_SUPPORTED
GLOBAL_L1_CACHE_SUPPORTED LOCAL_L1_CACHE_SUPPORTED MANAGED_MEMORY CONCURRENT_MANAGED_ACCESS COOPERATIVE_LAUNCH
COMPUTE_PREEMPTION_SUPPORTED HOST_REGISTER_SUPPORTED MEMORY_POOLS_SUPPORTED ASYNC_ENGINE_COUNT"""
# The properties whose names are not those of their attributes.
_PROPERTIES = {"sharedMemPerBlock": "MAX_SHARED_MEMORY_PER_BLOCK", "regsPerBlock": "MAX_REGISTERS_PER_BLOCK"}
_PROPERTIES |= {
    "memPitch": "MAX_PITCH",
    "totalConstMem": "TOTAL_CONSTANT_MEMORY",
    "memoryBusWidth": "GLOBAL_MEMORY_BUS_WIDTH",
}
_PROPERTIES |= {"major": "COMPUTE_CAPABILITY_MAJOR", "minor": "COMPUTE_CAPABILITY_MINOR"}
_PROPERTIES |= {
    "sharedMemPerMultiprocessor": "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR",
    "regsPerMultiprocessor": "MAX_REGISTERS_PER_MULTIPROCESSOR",
}
_PROPERTIES |= {
    "sharedMemPerBlockOptin": "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN",
    "reservedSharedMemPerBlock": "RESERVED_SHARED_MEMORY_PER_BLOCK",
}


@functools.cache
def _attributes() -> dict[str, int]:
    """Those that are left out are zero."""
    arch, sm = device.arch(), device.arch().multiprocessor
    return dict.fromkeys(_PRESENT.split(), 1) | {
        "MAX_THREADS_PER_BLOCK": MAX_BLOCK_THREADS,
        **{f"MAX_BLOCK_DIM_{axis}": size for axis, size in zip("XYZ", MAX_BLOCK, strict=True)},
        **{f"MAX_GRID_DIM_{axis}": size for axis, size in zip("XYZ", MAX_GRID, strict=True)},
        "MAX_SHARED_MEMORY_PER_BLOCK": device.DEFAULT_SHARED_BYTES,
        "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": sm.shared_per_block,
        "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR": sm.shared,
        "RESERVED_SHARED_MEMORY_PER_BLOCK": arch.reserved_shared,
        "TOTAL_CONSTANT_MEMORY": CONSTANT_BANK_BYTES,
        "WARP_SIZE": WARP_SIZE,
        "MAX_PITCH": 2**31 - 1,
        "MAX_REGISTERS_PER_BLOCK": MAX_BLOCK_REGISTERS,
        "MAX_REGISTERS_PER_MULTIPROCESSOR": sm.registers,
        "MAX_THREADS_PER_MULTIPROCESSOR": sm.warps * WARP_SIZE,
        "MAX_BLOCKS_PER_MULTIPROCESSOR": sm.blocks,
        "MULTIPROCESSOR_COUNT": MULTIPROCESSORS,
        "COMPUTE_CAPABILITY_MAJOR": arch.number // 10,
        "COMPUTE_CAPABILITY_MINOR": arch.number % 10,
        "CLOCK_RATE": 1_980_000,
        "MEMORY_CLOCK_RATE": 2_619_000,
        "GLOBAL_MEMORY_BUS_WIDTH": 5120,
        "L2_CACHE_SIZE": 50 << 20,
        "TEXTURE_ALIGNMENT": 512,
        "TEXTURE_PITCH_ALIGNMENT": 32,
        "SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO": 2,
        **dict.fromkeys(("CLUSTER_LAUNCH", "TENSOR_MAP_ACCESS_SUPPORTED"), arch.number >= 90),
    }


def _name() -> str:
    return f"warplens {device.arch()}"


@api("cuDeviceGetAttribute cudaDeviceGetAttribute", always=True)
def attribute(value: Ints, which: Int, ordinal: Int) -> None:
    require_device(ordinal)
    if which not in (names := headers.names("CU_DEVICE_ATTRIBUTE_")):
        raise Failure(Status.INVALID_VALUE)
    value[0] = _attributes().get(names[which].removeprefix("CU_DEVICE_ATTRIBUTE_"), 0)


@api("cudaGetDeviceProperties", always=True)
def properties(address: Word, ordinal: Int) -> None:
    require_device(ordinal)
    filled, by_letters = headers.device_properties()(), {name.replace("_", ""): n for name, n in _attributes().items()}
    values: dict[str, object] = {"name": _name().encode(), "uuid": _UUID, "totalGlobalMem": TOTAL_BYTES}
    for field, stem in (("maxThreadsDim", "MAX_BLOCK_DIM"), ("maxGridSize", "MAX_GRID_DIM")):
        values[field] = tuple(_attributes()[f"{stem}_{axis}"] for axis in "XYZ")
    for name, *_ in filled._fields_:
        if value := values.get(name) or by_letters.get(_PROPERTIES.get(name, name).replace("_", "").upper()):
            setattr(filled, name, value)
    if not address:
        raise Failure(Status.INVALID_VALUE)
    # Later releases take their new fields from the reserve at the end, so the size stays.
    ctypes.memmove(address, ctypes.addressof(filled), ctypes.sizeof(filled))


@api("cuDeviceGetName", always=True)
def name(address: Word, room: Int, ordinal: Int) -> None:
    require_device(ordinal)
    write_text(address, room, _name())


@api("cuDeviceGetPCIBusId cudaDeviceGetPCIBusId", always=True)
def bus(address: Word, room: Int, ordinal: Int) -> None:
    require_device(ordinal)
    write_text(address, room, "0000:00:00.0")


@api("cuDeviceGetUuid", always=True)
def uuid(halves: Words, ordinal: Int) -> None:
    require_device(ordinal)
    halves[0], halves[1] = (int.from_bytes(_UUID[i : i + 8], "little") for i in (0, 8))


@api("cuDeviceTotalMem", always=True)
def total_memory(size: Words, ordinal: Int) -> None:
    require_device(ordinal)
    size[0] = TOTAL_BYTES


@api("cuDeviceComputeCapability", always=True)
def capability(major: Ints, minor: Ints, ordinal: Int) -> None:
    require_device(ordinal)
    major[0], minor[0] = divmod(device.arch().number, 10)
