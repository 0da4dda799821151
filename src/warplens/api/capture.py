"""A launch saved with everything that it needs, as it was before it ran. docs/programs.md describes the format."""

import functools
import json
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warplens import readers
from warplens.api.kernel import Kernel
from warplens.api.module import Module
from warplens.errors import InputError
from warplens.files import replacing
from warplens.launch.arguments import dtypes
from warplens.launch.launch import Launch
from warplens.launch.memory.address_space import Buffer, Bytes, ResidentArguments, zeros
from warplens.launch.memory.heap import Heap
from warplens.launch.memory.module_memory import ModuleMemory, at_addresses
from warplens.program.addresses import MODULE_WINDOWS, WINDOW_BITS, Window
from warplens.program.types import Pointer, Scalar, Struct, Type
from warplens.readers import limits

FORMAT = "warplens launch"
VERSION = 1
_MOST_WINDOWS = 1 << 18


def save(path: Path, launch: Launch) -> None:
    request = launch.request
    resident = launch.request.args
    assert isinstance(resident, ResidentArguments) and launch.kernel.image
    module = {window.name.lower(): buffer.address for window, buffer in launch.memory.sections.items()}
    buffers = [buffer for buffer in resident.buffers if buffer.address not in module.values()]
    manifest = {
        "format": FORMAT,
        "version": VERSION,
        "kernel": launch.kernel.name,
        "grid": launch.grid,
        "block": launch.block,
        "cluster": launch.cluster,
        "shared_mem": request.shared_mem,
        "cooperative": request.cooperative,
        "stack_size": request.stack_size,
        "buffers": [{"name": buffer.name, "address": buffer.address} for buffer in buffers],
        "module": module,
        "heap": [(start, max(size, 1)) for start, size in launch.heap.sizes.items()] if launch.heap else [],
    }
    members: dict[str, Any] = {"launch.json": json.dumps(manifest, indent=1), "code.cubin": launch.kernel.image}
    members |= {"parameters": resident.parameters} | {f"buffers/{i}": b.bytes.data for i, b in enumerate(buffers)}
    members |= {f"module/{Window(window).name.lower()}": data.data for window, data in launch.memory.windows.items()}
    if launch.heap and launch.heap.sizes:
        members["heap"] = launch.heap.bytes.data
    with replacing(path) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, data in members.items():
            archive.writestr(name, data)


def read(path: str) -> tuple[Kernel, dict[str, Any]]:
    """The kernel, with its module's variables restored, and the arguments of its call."""
    try:
        with zipfile.ZipFile(path) as archive:
            limits.enforce(
                "the size of a launch", sum(member.file_size for member in archive.filelist), limits.LAUNCH_BYTES
            )
            return _read(archive)
    except (
        OSError,
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        LookupError,
        TypeError,
        ValueError,
        RuntimeError,
    ) as error:
        raise InputError(f"this saved launch is damaged: {error}") from None


def _check_address(address: int) -> int:
    window, offset = divmod(address, 1 << WINDOW_BITS)
    if offset or not Window.FIRST_BUFFER <= window < _MOST_WINDOWS:
        raise ValueError(f"no buffer can be at {address:#x}")
    return address


def _kernel(archive: zipfile.ZipFile, manifest: dict[str, Any]) -> Kernel:
    """A file that does not say where the module's data was had it in the windows that it is read into."""
    addresses = {int(window): window.address for window in MODULE_WINDOWS}
    addresses |= {Window[name.upper()]: _check_address(at) for name, at in dict(manifest.get("module", {})).items()}
    heap = None
    if sizes := dict(manifest.get("heap", ())):
        contents = archive.read("heap")
        if not all(0 <= start < start + size <= len(contents) for start, size in sizes.items()):
            raise ValueError("an allocation is outside the heap")
        heap = Heap(len(contents))
        heap.restore(contents, sizes)
    read = functools.partial(readers.read_bytes, archive.read("code.cubin"), None)
    new_memory = functools.partial(ModuleMemory, allocate=at_addresses(addresses), heap=heap)
    return Module(read, readers.Build(), new_memory)[manifest["kernel"]]


def _typed(data: Bytes, type: Type | None) -> NDArray[Any]:
    """A buffer as the numbers that its pointer leads to. A vector counts as its elements; anything else stays bytes."""
    target = type.target if isinstance(type, Pointer) else None
    if isinstance(target, Struct) and len({field.type for field in target.fields}) == 1:
        target = target.fields[0].type
    if not isinstance(target, Scalar) or target.name not in dtypes.NAMES or data.size % target.size:
        return data
    return data.view(dtypes.named(target.name))


def _read(archive: zipfile.ZipFile) -> tuple[Kernel, dict[str, Any]]:
    manifest = json.loads(archive.read("launch.json"))
    if (manifest["format"], manifest["version"]) != (FORMAT, VERSION):
        raise InputError(f"this launch was saved in version {manifest['version']} of the format; update warplens")
    kernel = _kernel(archive, manifest)
    parameters = archive.read("parameters")
    buffers = []
    for window, data in kernel.internal.program.memory.windows.items():
        data[:] = np.frombuffer(archive.read(f"module/{Window(window).name.lower()}"), np.uint8)
    for number, entry in enumerate(manifest["buffers"]):
        _check_address(entry["address"])
        stored = np.frombuffer(archive.read(f"buffers/{number}"), np.uint8)
        (data := zeros(stored.size))[:] = stored
        is_variable = entry["name"] in kernel.internal.program.memory.variables
        buffers.append(
            Buffer(
                str(entry["name"]),
                entry["address"],
                kernel.internal.program.memory.variable(entry["name"]) if is_variable else data,
            )
        )
    if len(parameters) != max((p.offset + p.size for p in kernel.internal.info.parameters or ()), default=0):
        raise ValueError("its parameters are not the kernel's")
    args = ResidentArguments(parameters, buffers)
    for position, parameter in enumerate(kernel.internal.info.parameters or ()):
        pointer = (
            int.from_bytes(parameters[parameter.offset :][: parameter.size], "little") if parameter.size == 8 else 0
        )
        index = next((i for i, b in enumerate(buffers) if 0 <= pointer - b.address < b.bytes.size), None)
        args.append(
            None if index is None else _typed(buffers[index].bytes, kernel.internal.info.parameter_type(position))
        )
        if index is not None and not buffers[index].name.startswith("argument"):
            buffers[index] = buffers[index]._replace(name=f"argument {position}'s {buffers[index].name}")
    keys = ("grid", "block", "cluster", "shared_mem", "cooperative", "stack_size")
    return kernel, {key: manifest[key] for key in keys} | {"args": args}
