"""The attributes of a device. Those that neither its architecture nor a chosen GPU gives are an H100's."""

from warplens.dropin.abi import CONSTANTS
from warplens.launch.constants import MULTIPROCESSORS
from warplens.program.addresses import CONSTANT_BANK_BYTES
from warplens.program.arch import KIB, MAX_BLOCK, MAX_BLOCK_REGISTERS, MAX_BLOCK_THREADS, MAX_GRID, WARP_SIZE, Arch
from warplens.timing.gpu import Gpu

DEFAULT_SHARED_BYTES = 48 * KIB
TEXTURE_ALIGNMENT = 512
PITCH_ALIGNMENT = 32
PREFIX = "CU_DEVICE_ATTRIBUTE_"

_PRESENT = """
CAN_MAP_HOST_MEMORY CAN_TEX2D_GATHER CAN_USE_64_BIT_STREAM_MEM_OPS CAN_USE_STREAM_WAIT_VALUE_NOR
COMPUTE_PREEMPTION_SUPPORTED CONCURRENT_KERNELS CONCURRENT_MANAGED_ACCESS COOPERATIVE_LAUNCH GLOBAL_L1_CACHE_SUPPORTED
GPU_OVERLAP HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED HOST_MEMORY_POOLS_SUPPORTED HOST_REGISTER_SUPPORTED
IPC_EVENT_SUPPORTED LOCAL_L1_CACHE_SUPPORTED MANAGED_MEMORY MEMORY_POOLS_SUPPORTED MEMPOOL_SUPPORTED_HANDLE_TYPES
CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM
READ_ONLY_HOST_REGISTER_SUPPORTED STREAM_PRIORITIES_SUPPORTED UNIFIED_ADDRESSING VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED
"""
_SINCE_HOPPER = ("CLUSTER_LAUNCH", "TENSOR_MAP_ACCESS_SUPPORTED", "UNIFIED_FUNCTION_POINTERS")
IMAGE_SIZES = {
    "TEXTURE1D": {"WIDTH": 131072},
    "TEXTURE1D_LAYERED": {"WIDTH": 32768, "LAYERS": 2048},
    "TEXTURE1D_LINEAR": {"WIDTH": 1 << 28},
    "TEXTURE1D_MIPMAPPED": {"WIDTH": 32768},
    "TEXTURE2D": {"WIDTH": 131072, "HEIGHT": 65536},
    "TEXTURE2D_GATHER": {"WIDTH": 32768, "HEIGHT": 32768},
    "TEXTURE2D_LAYERED": {"WIDTH": 32768, "HEIGHT": 32768, "LAYERS": 2048},
    "TEXTURE2D_LINEAR": {"WIDTH": 131072, "HEIGHT": 65000, "PITCH": 2097120},
    "TEXTURE2D_MIPMAPPED": {"WIDTH": 32768, "HEIGHT": 32768},
    "TEXTURE3D": {"WIDTH": 16384, "HEIGHT": 16384, "DEPTH": 16384},
    "TEXTURECUBEMAP": {"WIDTH": 32768},
    "TEXTURECUBEMAP_LAYERED": {"WIDTH": 32768, "LAYERS": 2046},
    "SURFACE1D": {"WIDTH": 32768},
    "SURFACE1D_LAYERED": {"WIDTH": 32768, "LAYERS": 2048},
    "SURFACE2D": {"WIDTH": 131072, "HEIGHT": 65536},
    "SURFACE2D_LAYERED": {"WIDTH": 32768, "HEIGHT": 32768, "LAYERS": 2048},
    "SURFACE3D": {"WIDTH": 16384, "HEIGHT": 16384, "DEPTH": 16384},
    "SURFACECUBEMAP": {"WIDTH": 32768},
    "SURFACECUBEMAP_LAYERED": {"WIDTH": 32768, "LAYERS": 2046},
}
"""The largest size along each axis, for each kind of texture and surface."""


ALTERNATE_VOLUME_SIZES = {"WIDTH": 8192, "HEIGHT": 8192, "DEPTH": 32768}


def attributes(arch: Arch, gpu: Gpu | None) -> dict[int, int]:
    """Return a device's attributes by their numbers. An attribute that is left out is zero."""
    sm = arch.multiprocessor
    named = {
        **dict.fromkeys(_PRESENT.split(), 1),
        **dict.fromkeys(_SINCE_HOPPER, int(arch.number >= 90)),
        **{f"MAXIMUM_{image}_{axis}": size for image, sizes in IMAGE_SIZES.items() for axis, size in sizes.items()},
        **{f"MAXIMUM_TEXTURE3D_{axis}_ALTERNATE": size for axis, size in ALTERNATE_VOLUME_SIZES.items()},
        **{f"MAX_BLOCK_DIM_{axis}": size for axis, size in zip("XYZ", MAX_BLOCK, strict=True)},
        **{f"MAX_GRID_DIM_{axis}": size for axis, size in zip("XYZ", MAX_GRID, strict=True)},
        "MAX_THREADS_PER_BLOCK": MAX_BLOCK_THREADS,
        "MAX_SHARED_MEMORY_PER_BLOCK": DEFAULT_SHARED_BYTES,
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
        "MAX_PERSISTING_L2_CACHE_SIZE": 32_768_000 if arch.number >= 80 else 0,
        "MAX_ACCESS_POLICY_WINDOW_SIZE": 128 << 20 if arch.number >= 80 else 0,
        "MEM_SYNC_DOMAIN_COUNT": 4 if arch.number >= 90 else 1,
        "GENERIC_COMPRESSION_SUPPORTED": int(arch.number >= 80),
        "ASYNC_ENGINE_COUNT": 3,
        "TEXTURE_ALIGNMENT": TEXTURE_ALIGNMENT,
        "SURFACE_ALIGNMENT": TEXTURE_ALIGNMENT,
        "TEXTURE_PITCH_ALIGNMENT": PITCH_ALIGNMENT,
        "SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO": 2,
        "NUMA_ID": -1,
    }
    if gpu:
        named["MULTIPROCESSOR_COUNT"] = int(gpu.parameters["multiprocessors"])
        named["CLOCK_RATE"] = int(1000 * gpu.parameters["megahertz"])
        named["L2_CACHE_SIZE"] = int(gpu.parameters["l2_bytes"])
    return {CONSTANTS[PREFIX + name]: value for name, value in named.items()}
