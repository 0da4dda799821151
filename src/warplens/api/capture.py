"""Save a launch as it is before it runs, and read one back. docs/capturing.md describes the format."""

import functools
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from warplens import readers
from warplens.api.kernel import Kernel
from warplens.api.module import Module
from warplens.errors import UnsupportedError
from warplens.isa import Unit, unit_of
from warplens.launch.arguments import dtypes
from warplens.launch.launch import Launch
from warplens.launch.memory.address_space import Buffer, Bytes, ResidentArguments
from warplens.launch.memory.heap import Heap
from warplens.launch.memory.module_memory import ModuleMemory, at_addresses
from warplens.launch.memory.restored import ParameterView, RestoredArguments, SavedBuffer, buffers_at, read_only
from warplens.launch.request import dimensions
from warplens.program.addresses import MODULE_WINDOWS, WINDOW_BITS, Window
from warplens.program.arch import MAX_GRID
from warplens.program.module import KernelInfo
from warplens.program.types import Pointer, Scalar, Struct, Type
from warplens.readers import saved_launch

_MOST_WINDOWS = 1 << 18
_READ_BYTES = 1 << 20
_SHAPE = ("grid", "block", "cluster", "shared_mem", "cooperative", "stack_size")


class ArrayElement(NamedTuple):
    """An element of the array that a parameter points to, with a name such as `out[7]`."""

    name: str
    address: int
    dtype: np.dtype[Any]


class SavedLaunch(NamedTuple):
    """A launch from a file: the kernel, with its module's variables restored, and the keywords to call it with.

    `buffers` are in the order of the manifest's. A launch with a `refusal` can be read, but not run.
    """

    kernel: Kernel
    keywords: dict[str, Any]
    path: str
    manifest: dict[str, Any]
    buffers: list[Buffer]
    refusal: str | None

    @property
    def has_gpu_result(self) -> bool:
        """Whether a GPU ran the launch to its end, with no fault."""
        gpu = self.manifest.get("gpu", {})
        return bool(gpu.get("has_result")) and not gpu.get("fault")

    def refused(self, reason: str) -> UnsupportedError:
        return UnsupportedError(f"{self.kernel.short_name} can't be run from this file: {reason}")

    def element_at(self, address: int) -> ArrayElement | None:
        """Find the element of a parameter's array that holds a byte."""
        for position, view in enumerate(self.keywords["args"].views):
            if view and view.start <= (offset := address - self.buffers[view.buffer].address) < view.end:
                index, inside = divmod(offset - view.start, view.dtype.itemsize)
                name = self.kernel.internal.info.parameter_name(position) or f"arg{position}"
                return ArrayElement(f"{name}[{index}]", address - inside, view.dtype)
        return None


def save(path: Path, launch: Launch) -> None:
    """Save a launch that a program has made under `exec`, with all of the program's device memory."""
    request = launch.request
    resident = launch.request.args
    assert isinstance(resident, ResidentArguments) and launch.kernel.image
    module = {window.name.lower(): buffer.address for window, buffer in launch.memory.sections.items()}
    buffers = [part for each in resident.buffers if each.address not in module.values() for part in _saved_parts(each)]
    manifest = saved_launch.manifest(launch.kernel) | {
        "grid": dimensions("grid", request.grid, MAX_GRID),
        "block": launch.block,
        "cluster": launch.cluster,
        "shared_mem": request.shared_mem,
        "cooperative": request.cooperative,
        "stack_size": request.stack_size,
        "buffers": [_entry(each) for each in buffers],
        "module": module,
        "managed": dict(launch.memory.placed),
        "heap": [(start, max(size, 1)) for start, size in launch.heap.sizes.items()] if launch.heap else [],
    }
    members: dict[str, Any] = {"code.cubin": launch.kernel.image, "parameters": resident.parameters}
    members |= {f"buffers/{number}": buffer.bytes.data for number, buffer in enumerate(buffers)}
    members |= {f"module/{Window(window).name.lower()}": data.data for window, data in launch.memory.windows.items()}
    if launch.heap and launch.heap.sizes:
        members["heap"] = launch.heap.bytes.data
    with saved_launch.writing(path) as archive:
        saved_launch.write_manifest(archive, manifest)
        for name, data in members.items():
            archive.writestr(name, data)


def _saved_parts(buffer: Buffer) -> list[Buffer]:
    """Return the pieces of a buffer that kernels can access, at the addresses by which the program knows them."""
    if buffer.parts is None:
        return [buffer]
    pieces = []
    for start, end, is_writable in buffer.parts:
        name = f"{buffer.name} from {start:#x}" if start else buffer.name
        piece = Buffer(name, (buffer.alias or buffer.address) + start, buffer.bytes[start:end])
        pieces.append(piece if is_writable else read_only(piece))
    return pieces


def _entry(buffer: Buffer) -> dict[str, Any]:
    entry = {"name": buffer.name, "address": buffer.address, "size": buffer.bytes.size}
    return entry | {"is_read_only": True} if buffer.is_read_only else entry


def _window_start(address: int) -> int:
    """Check that an address from a file is the start of a window that a buffer may have."""
    window, offset = divmod(address, 1 << WINDOW_BITS)
    if offset or not Window.FIRST_BUFFER <= window < _MOST_WINDOWS:
        raise ValueError(f"no buffer can be at {address:#x}")
    return address


def _heap(archive: zipfile.ZipFile, manifest: dict[str, Any]) -> Heap | None:
    if not (sizes := dict(manifest.get("heap", ()))):
        return None
    contents = archive.read("heap")
    if not all(0 <= start < start + size <= len(contents) for start, size in sizes.items()):
        raise ValueError("an allocation is outside the heap")
    heap = Heap(len(contents))
    heap.restore(contents, sizes)
    return heap


def _module_addresses(manifest: dict[str, Any]) -> dict[int, int]:
    """Choose the address of each window of the module's data.

    If the file gives no address, the data stays in the window that it is read into. A GPU's allocations may lie in
    those windows, so for a launch from a GPU the data moves above every address that a GPU uses.
    """
    past = _MOST_WINDOWS // 2 << WINDOW_BITS if "gpu" in manifest else 0
    addresses = {int(window): past + window.address for window in MODULE_WINDOWS}
    return addresses | {Window[name.upper()]: _window_start(at) for name, at in manifest.get("module", {}).items()}


def _fill(memory: Bytes, archive: zipfile.ZipFile, name: str, is_zeroed: bool = False) -> None:
    """Copy a member of the archive into memory. If that `is_zeroed`, runs of zeros are skipped and need no pages."""
    if archive.getinfo(name).file_size != memory.size:
        raise ValueError(f"{name} has a wrong size")
    with archive.open(name) as member:
        for start in range(0, memory.size, _READ_BYTES):
            part = np.frombuffer(member.read(_READ_BYTES), np.uint8)
            if not is_zeroed or part.any():
                memory[start : start + _READ_BYTES] = part


def _element(type: Type | None, size: int) -> np.dtype[Any]:
    """Choose the element type of a pointer's array. A vector counts as its scalars, and any other type as bytes."""
    target = type.target if isinstance(type, Pointer) else None
    if isinstance(target, Struct) and len({field.type for field in target.fields}) == 1:
        target = target.fields[0].type
    if not isinstance(target, Scalar) or target.name not in dtypes.NAMES or size % target.size:
        return np.dtype(np.uint8)
    return dtypes.named(target.name)


def _views(
    info: KernelInfo, parameters: bytes, buffers: Sequence[Buffer], is_shared: bool
) -> list[ParameterView | None]:
    """Find each parameter's array. If allocations may be shared, an array ends where the next parameter points."""
    pointers = [
        int.from_bytes(parameters[each.offset :][:8], "little") if each.size == 8 else 0
        for each in info.parameters or ()
    ]
    views: list[ParameterView | None] = []
    for position, pointer in enumerate(pointers):
        number = next((n for n, each in enumerate(buffers) if 0 <= pointer - each.address < each.bytes.size), None)
        if number is None:
            views.append(None)
            continue
        buffer = buffers[number]
        start, end = 0, buffer.bytes.size
        if is_shared:
            start = pointer - buffer.address
            end = min([end, *(other - buffer.address for other in pointers if other > pointer)])
        views.append(ParameterView(number, start, end, _element(info.parameter_type(position), end - start)))
    return views


def _refusal(info: KernelInfo, buffers: Sequence[Buffer]) -> str | None:
    """Say why a launch from a GPU can't be run here, or return None if it can."""
    forms = [instruction.form for instruction in info.code.instructions]
    if any("IM2COL" in form.modifiers for form in forms):
        return "it uses tensor maps for im2col, whose layout on a GPU is not documented"
    if any(unit_of(form, info.arch) is Unit.TEXTURE for form in forms):
        return "it uses textures or surfaces, which are not captured"
    if any(buffer.address < Window.DRIVER_CONSTANTS.address for buffer in buffers):
        return "some of its memory lies at the addresses that warplens gives to shared and local memory"
    return None


def _kernel(archive: zipfile.ZipFile, manifest: dict[str, Any]) -> Kernel:
    placed = {entry["name"]: entry["address"] for entry in manifest["buffers"] if entry.get("is_variable")}
    placed |= {str(name): int(address) for name, address in manifest.get("managed", {}).items()}
    allocate = at_addresses(_module_addresses(manifest))
    new_memory = functools.partial(ModuleMemory, allocate=allocate, heap=_heap(archive, manifest), placed=placed)
    read = functools.partial(readers.read_bytes, saved_launch.read_cubin(archive), None)
    kernel = Module(read, readers.Build(), new_memory)[manifest["kernel"]]
    memory = kernel.internal.program.memory
    for number, name in enumerate(manifest.get("constants", ())):
        _fill(memory.variable(name), archive, f"constants/{number}")
    for window, data in () if "gpu" in manifest else memory.windows.items():
        _fill(data, archive, f"module/{Window(window).name.lower()}")
    return kernel


def _buffers(archive: zipfile.ZipFile, manifest: dict[str, Any], memory: ModuleMemory) -> list[Buffer]:
    """Restore the buffers. In a file of version 1, a buffer may be a second address for a module's variable."""
    places = [
        SavedBuffer(str(entry["name"]), entry["address"], entry["size"], bool(entry.get("is_read_only")))
        for entry in manifest["buffers"]
    ]
    for place in () if "gpu" in manifest else places:
        if not 0 < place.address < _MOST_WINDOWS << WINDOW_BITS:
            raise ValueError(f"no buffer can be at {place.address:#x}")
    buffers = buffers_at(places)
    for number, buffer in enumerate(buffers):
        if manifest["version"] == 1 and buffer.name in memory.variables:
            buffers[number] = buffer._replace(bytes=memory.variable(buffer.name))
        else:
            _fill(buffer.bytes, archive, f"buffers/{number}", is_zeroed=True)
    return buffers


def _read(archive: zipfile.ZipFile, path: str) -> SavedLaunch:
    manifest = saved_launch.read_manifest(archive)
    is_from_gpu = "gpu" in manifest
    kernel = _kernel(archive, manifest)
    info = kernel.internal.info
    parameters = archive.read("parameters")
    if len(parameters) != info.parameter_bytes:
        raise ValueError("its parameters are not the kernel's")
    buffers = _buffers(archive, manifest, kernel.internal.program.memory)
    views = _views(info, parameters, buffers, is_from_gpu)
    for position, view in enumerate(() if is_from_gpu else views):
        if view and not (buffer := buffers[view.buffer]).name.startswith("argument"):
            buffers[view.buffer] = buffer._replace(name=f"argument {position}'s {buffer.name}")
    keywords = {key: manifest[key] for key in _SHAPE} | {"args": RestoredArguments(parameters, buffers, views)}
    return SavedLaunch(kernel, keywords, path, manifest, buffers, _refusal(info, buffers) if is_from_gpu else None)


def read(path: str) -> SavedLaunch:
    with saved_launch.reading(path) as archive:
        return _read(archive, path)
