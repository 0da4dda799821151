"""Finding the driver's functions by name, and its undocumented tables, which warplens does not have."""

import ctypes
import re

from warplens.dropin import abi
from warplens.dropin.abi import C
from warplens.dropin.calls import ApiCall, Pointer, api
from warplens.dropin.loading import objects, static
from warplens.dropin.marshalling import write_optional
from warplens.dropin.session import not_run, say
from warplens.dropin.status import Status, require

_RUNTIME_TABLE = bytes.fromhex("6bd5fb6c5bf4e74a8987d93912fd9df9")


def _find(name: str, version: int, is_per_thread: bool) -> tuple[int, int]:
    """Return a driver function's address, or 0, and the result code of the search."""
    if name not in abi.VERSIONS:
        return 0, C.CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND
    number = sum(since <= version for since in abi.VERSIONS[name])
    if not number:
        return 0, C.CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT
    symbol = name if number == 1 else f"{name}_v{number}"
    if is_per_thread:
        symbol += abi.PER_THREAD.get(name, "")
    return objects.address_of(abi.DRIVER, symbol), C.CU_GET_PROC_ADDRESS_SUCCESS


@api("cuGetProcAddress cudaGetDriverEntryPointByVersion", before_init=True)
def find_function(
    name: bytes, address: Pointer, version: int, flags: int, result: Pointer = None, *, call: ApiCall
) -> None:
    require(name and version <= C.CUDA_VERSION)
    is_per_thread = flags == C.CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM or call.is_per_thread and not flags
    address[0], cause = _find(name.decode(errors="replace"), version, is_per_thread)
    write_optional(result, cause)
    require(address[0] or call.symbol != "cuGetProcAddress", Status.NOT_FOUND)


@api("cudaGetDriverEntryPoint", before_init=True)
def find_newest_function(name: bytes, address: Pointer, flags: int, result: Pointer, *, call: ApiCall) -> None:
    find_function(name, address, abi.constant("CUDA_VERSION", call.release), flags, result, call=call)


def _advice(path: str) -> str:
    """Explain to the user why the file at `path`, which has asked for an undocumented table, can't run."""
    name = path.rpartition("/")[2]
    if name == "libcute_dsl_runtime.so":
        return (
            f"{name} has NVIDIA's own CUDA runtime, which needs undocumented parts of the driver. The CuTe DSL runs "
            "when it is called from Python. A program in C++ must link `libcuda_dialect_runtime_static.a` instead"
        )
    if name.startswith(("libcu", "libnpp", "libnv", "libnccl")) and not name.startswith("libcudart"):
        return f"{name} needs undocumented parts of NVIDIA's driver, and warplens has no stand-in for this use of it"
    if static.has_old_runtime(path):
        return f"{name} has the runtime of a CUDA before 12, which warplens can't replace. Use a build for 12 or 13"
    cause = f"{name} has a stripped copy of NVIDIA's runtime, which needs undocumented parts of the driver"
    if re.search("/(site|dist)-packages/", path):
        return f"{cause}. This wheel can't run here, but one that has its symbols or uses the shared runtime can"
    return (
        f"{cause}. Keep its symbols, or build it with `nvcc -cudart shared` from CUDA 12 or 13 "
        "(in CMake, CUDA_RUNTIME_LIBRARY=Shared)"
    )


@api("cuGetExportTable", before_init=True)
def export_table(table: Pointer, identifier: int) -> int:
    """Refuse every undocumented table. Only the runtime's is reported, since NVIDIA's compilers work without theirs."""
    if identifier and ctypes.string_at(identifier, len(_RUNTIME_TABLE)) == _RUNTIME_TABLE:
        path, _ = objects.caller()
        say(_advice(path), once=True)
        not_run(f"{path.rpartition('/')[2]} uses NVIDIA's own CUDA runtime")
    return Status.NOT_SUPPORTED
