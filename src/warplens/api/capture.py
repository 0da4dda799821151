"""Restore a stored launch: its kernel, its variables and its buffers, in memory of their own."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from warplens import readers
from warplens.api import stored as files
from warplens.api.kernel import Kernel
from warplens.api.module import Module
from warplens.api.stored import StoredLaunch
from warplens.errors import UnsupportedError
from warplens.isa import Unit, unit_of
from warplens.launch import validation
from warplens.launch.arguments import dtypes, textures
from warplens.launch.memory.address_space import Buffer, Bytes
from warplens.launch.memory.definedness import Definedness
from warplens.launch.memory.heap import Heap
from warplens.launch.memory.module_memory import ModuleMemory, at_addresses
from warplens.launch.memory.restored import ParameterView, RestoredArguments, SavedBuffer, buffers_at
from warplens.program.addresses import MODULE_WINDOWS, WINDOW_BITS, WINDOW_COUNT, Window
from warplens.program.module import KernelInfo
from warplens.program.types import Pointer, Scalar, Struct, Type
from warplens.readers import saved_launch

_SHAPE = ("grid", "block", "cluster", "shared_mem", "cooperative", "stack_size")


class ArrayElement(NamedTuple):
    """An element of the array that a parameter points to, with a name such as `out[7]`."""

    name: str
    address: int
    dtype: np.dtype[Any]


class SavedLaunch(NamedTuple):
    """A restored launch: the kernel, with its module's variables restored, and the keywords to call it with.

    `buffers` are in the order of the manifest's. A launch with a `refusal` can be read, but not run.
    """

    kernel: Kernel
    keywords: dict[str, Any]
    stored: StoredLaunch
    buffers: list[Buffer]
    refusal: str | None

    def refused(self, reason: str) -> UnsupportedError:
        origin = "file" if self.stored.path else "recording"
        return UnsupportedError(f"{self.kernel.short_name} can't be run from this {origin}: {reason}")

    def runnable_keywords(self) -> dict[str, Any]:
        """Return the keywords that run the launch, or refuse the launch if it can only be read."""
        if self.refusal:
            raise self.refused(self.refusal)
        return self.keywords

    def element_at(self, address: int) -> ArrayElement | None:
        """Find the element of a parameter's array that holds a byte."""
        for position, view in enumerate(self.keywords["args"].views):
            if view and view.start <= (offset := address - self.buffers[view.buffer].address) < view.end:
                index, inside = divmod(offset - view.start, view.dtype.itemsize)
                name = self.kernel.internal.info.parameter_name(position) or f"arg{position}"
                return ArrayElement(f"{name}[{index}]", address - inside, view.dtype)
        return None


def _window_start(address: int) -> int:
    """Check that an address from a file is the start of a window that a buffer may have."""
    window, offset = divmod(address, 1 << WINDOW_BITS)
    if offset or not Window.FIRST_BUFFER <= window < WINDOW_COUNT:
        raise ValueError(f"no buffer can be at {address:#x}")
    return address


def _heap(stored: StoredLaunch) -> Heap | None:
    if not (sizes := dict(stored.manifest.get("heap", ()))):
        return None
    contents = stored.read("heap")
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
    past = WINDOW_COUNT // 2 << WINDOW_BITS if "gpu" in manifest else 0
    addresses = {int(window): past + window.address for window in MODULE_WINDOWS}
    return addresses | {Window[name.upper()]: _window_start(at) for name, at in manifest.get("module", {}).items()}


def _fill(memory: Bytes, stored: StoredLaunch, name: str, is_zeroed: bool = False) -> None:
    """Copy a member into memory. If that `is_zeroed`, runs of zeros are skipped and need no pages."""
    start = 0
    for piece in stored.members[name]:
        part = np.frombuffer(piece, np.uint8)
        if start + part.size <= memory.size and (not is_zeroed or part.any()):
            memory[start : start + part.size] = part
        start += part.size
    if start != memory.size:
        raise ValueError(f"{name} has a wrong size")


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
        number = next((n for n, each in enumerate(buffers) if 0 <= pointer - each.address < each.size), None)
        if number is None:
            views.append(None)
            continue
        buffer = buffers[number]
        start, end = 0, buffer.size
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


def restore_kernel(stored: StoredLaunch) -> Kernel:
    """Return a launch's kernel, with its module's variables as they were before the launch."""
    manifest = stored.manifest
    with saved_launch.reporting_damage():
        placed = {entry["name"]: entry["address"] for entry in manifest["buffers"] if entry.get("is_variable")}
        placed |= {str(name): int(address) for name, address in manifest.get("managed", {}).items()}
        allocate = at_addresses(_module_addresses(manifest))
        new_memory = functools.partial(ModuleMemory, allocate=allocate, heap=_heap(stored), placed=placed)
        kernel = Module(lambda build: stored.module(), readers.Build(), new_memory)[manifest["kernel"]]
        memory = kernel.internal.program.memory
        for number, name in enumerate(manifest.get("constants", ())):
            _fill(memory.variable(name), stored, f"constants/{number}")
        for window, data in () if "gpu" in manifest else memory.windows.items():
            _fill(data, stored, f"module/{Window(window).name.lower()}")
    return kernel


def validate_shape(stored: StoredLaunch, kernel: Kernel) -> None:
    """Refuse a launch whose grid, block or shared memory its kernel can't have."""
    info = kernel.internal.info
    with saved_launch.reporting_damage():
        shape = (stored.manifest[key] for key in ("grid", "block", "shared_mem", "cooperative", "cluster"))
        validation.validate(info, info.arch, *shape)


def blind_spots(stored: StoredLaunch) -> list[str]:
    """Describe the faults that a check can't find because of how the launch's memory was laid out."""
    with saved_launch.reporting_damage():
        return list(map(str, stored.manifest.get("blind_spots", ())))


def _buffers(stored: StoredLaunch, memory: ModuleMemory) -> list[Buffer]:
    """Restore the buffers. In a file of version 1, a buffer may be a second address for a module's variable."""
    manifest = stored.manifest
    entries = manifest["buffers"]
    places = [
        SavedBuffer(
            str(each["name"]), each["address"], each["size"], bool(each.get("is_read_only")), each.get("slack", 0)
        )
        for each in entries
    ]
    for place in () if "gpu" in manifest else places:
        if not 0 < place.address < WINDOW_COUNT << WINDOW_BITS:
            raise ValueError(f"no buffer can be at {place.address:#x}")
    buffers = buffers_at(places)
    for number, buffer in enumerate(buffers):
        if manifest["version"] == 1 and buffer.name in memory.variables:
            buffers[number] = buffer._replace(bytes=memory.variable(buffer.name))
            continue
        _fill(buffer.bytes, stored, f"buffers/{number}", is_zeroed=True)
        if manifest.get("tracks_undefined") and not buffer.address % (1 << WINDOW_BITS):
            state = Definedness(buffer.bytes.size, is_defined=not entries[number].get("has_written_bytes"))
            if entries[number].get("has_written_bytes"):
                _fill(state.bitmap, stored, f"written_bytes/{number}", is_zeroed=True)
            if entries[number].get("has_written_bits"):
                _fill(state.details, stored, f"written_bits/{number}", is_zeroed=True)
                state.state.has_details = True
            buffers[number] = buffer._replace(definedness=state)
    return buffers


def restore(stored: StoredLaunch) -> SavedLaunch:
    """Make a copy of a launch that is ready to run."""
    manifest = stored.manifest
    is_from_gpu = "gpu" in manifest
    kernel = restore_kernel(stored)
    info = kernel.internal.info
    with saved_launch.reporting_damage():
        parameters = stored.read("parameters")
        if info.parameters is not None and not info.parameter_bytes <= len(parameters) <= _most_parameter_bytes(info):
            raise ValueError("its parameters are not the kernel's")
        buffers = _buffers(stored, kernel.internal.program.memory)
        # Up to version 2, a launch from `exec` gave each parameter its whole allocation.
        views = _views(info, parameters, buffers, is_shared=is_from_gpu or manifest["version"] > 2)
        for position, view in enumerate(() if is_from_gpu else views):
            if view and not (buffer := buffers[view.buffer]).name.startswith("argument"):
                buffers[view.buffer] = buffer._replace(name=f"argument {position}'s {buffer.name}")
        arguments = RestoredArguments(parameters, buffers, views, bool(manifest.get("tracks_undefined")))
        arguments.textures = [textures.checked_descriptor(words) for words in manifest.get("textures", ())]
        keywords = {key: manifest[key] for key in _SHAPE} | {"args": arguments}
        if banks := manifest.get("banks"):
            keywords["constants"] = {number: stored.read(f"banks/{number}") for number in banks}
    return SavedLaunch(kernel, keywords, stored, buffers, _refusal(info, buffers) if is_from_gpu else None)


def _most_parameter_bytes(info: KernelInfo) -> int:
    """The handles of a kernel's texture references follow its own parameters."""
    return max([info.parameter_bytes, *(each.offset + each.size for each in info.references)])


def read(path: str) -> SavedLaunch:
    """Open a `.launch` file, and restore its launch."""
    return restore(files.open_file(path))
