"""Loading and linking code. A library is a module, and a kernel is a function."""

import ctypes
import os
from dataclasses import dataclass, field
from pathlib import Path

from warplens.dropin import device
from warplens.dropin.calls import Failure, Int, Ints, Status, Text, Uint, Word, Words, api, give, lasting
from warplens.dropin.device import Code, Function
from warplens.errors import InputError
from warplens.readers.toolchain import linker

_LINK_INPUTS = (linker.CUBIN, linker.PTX, linker.FATBIN, linker.OBJECT, linker.LIBRARY)
_INFO_LOG, _ERROR_LOG = 3, 5


@dataclass
class Link:
    inputs: list[tuple[int, bytes]] = field(default_factory=list)
    output: "ctypes.Array[ctypes.c_char] | None" = None


def _read(path: bytes) -> bytes:
    try:
        return Path(os.fsdecode(path or b"")).read_bytes()
    except OSError:
        raise Failure(Status.FILE_NOT_FOUND) from None


def _load(image: bytes) -> int:
    code = Code(image)
    try:
        len(code.module)
    except Failure:
        code.unload()
        raise
    return code.handle


def _empty_logs(count: int, options: Ints, values: Words) -> None:
    for i in range(count):
        if options[i] in (_INFO_LOG, _ERROR_LOG) and values[i]:
            ctypes.memset(values[i], 0, 1)


@api("cuModuleLoadData cuModuleLoadFatBinary cuLibraryLoadData cudaLibraryLoadData")
def load(handle: Words, image: Word) -> None:
    handle[0] = _load(device.image_at(image))


@api("cuModuleLoadDataEx")
def load_with_options(handle: Words, image: Word, count: Uint, options: Ints, values: Words) -> None:
    _empty_logs(count, options, values)
    load(handle, image)


@api("cuModuleLoad cuLibraryLoadFromFile cudaLibraryLoadFromFile")
def load_file(handle: Words, path: Text) -> None:
    handle[0] = _load(_read(path))


@api("cuModuleUnload cuLibraryUnload cudaLibraryUnload", always=True)
def unload(handle: Word) -> None:
    device.held(handle, Code).unload()


@api("cuModuleGetFunction cuLibraryGetKernel cudaLibraryGetKernel")
def function(result: Words, handle: Word, name: Text) -> None:
    result[0] = device.held(handle, Code).function((name or b"").decode(errors="replace"))


@api("cuModuleGetGlobal cuLibraryGetGlobal cudaLibraryGetGlobal")
def variable(address: Words, size: Words, handle: Word, name: Text) -> None:
    found = device.held(handle, Code).variable((name or b"").decode(errors="replace"))
    give((address, found.address), (size, found.bytes.size))


@api("cuLibraryGetModule")
def module_of_library(result: Words, handle: Word) -> None:
    result[0] = device.held(handle, Code).handle


@api("cuKernelGetFunction")
def function_of_kernel(result: Words, handle: Word) -> None:
    device.held(handle, Function)
    result[0] = handle


@api("cuFuncGetModule cuKernelGetLibrary")
def module_of_function(result: Words, handle: Word) -> None:
    result[0] = device.held(handle, Function).code


@api("cuFuncGetName cuKernelGetName")
def name_of_function(result: Words, handle: Word) -> None:
    result[0] = lasting(device.held(handle, Function).kernel.symbol)


@api("cuModuleGetFunctionCount cuLibraryGetKernelCount cudaLibraryGetKernelCount")
def count_functions(count: Ints, handle: Word) -> None:
    count[0] = len(device.held(handle, Code).module)


@api("cuModuleEnumerateFunctions cuLibraryEnumerateKernels cudaLibraryEnumerateKernels")
def list_functions(results: Words, room: Uint, handle: Word) -> None:
    for i, kernel in enumerate((code := device.held(handle, Code)).module.values()[:room]):
        results[i] = code.function(kernel.symbol)


@api("cuModuleGetLoadingMode")
def loading_mode(mode: Ints) -> None:
    mode[0] = 2  # Lazy.


@api("cuLinkCreate")
def start_link(count: Uint, options: Ints, values: Words, handle: Words) -> None:
    _empty_logs(count, options, values)
    handle[0] = device.register(Link())


def _add(handle: int, kind: int, data: bytes) -> None:
    if not 0 <= kind < len(_LINK_INPUTS):
        raise Failure(Status.INVALID_VALUE)
    device.held(handle, Link).inputs.append(
        (_LINK_INPUTS[kind], data.rstrip(b"\0") if _LINK_INPUTS[kind] == linker.PTX else data)
    )


@api("cuLinkAddData")
def add_data(handle: Word, kind: Int, address: Word, size: Word) -> None:
    _add(handle, kind, ctypes.string_at(address, size))


@api("cuLinkAddFile")
def add_file(handle: Word, kind: Int, path: Text) -> None:
    _add(handle, kind, _read(path))


@api("cuLinkComplete")
def finish_link(handle: Word, address: Words, size: Words) -> None:
    link = device.held(handle, Link)
    try:
        image = linker.link(link.inputs, device.arch())
    except InputError as error:
        raise Failure(Status.INVALID_PTX, str(error)) from None
    link.output = ctypes.create_string_buffer(image)
    address[0] = ctypes.addressof(link.output)
    if size:
        size[0] = len(image)


@api("cuLinkDestroy")
def end_link(handle: Word) -> None:
    device.release(handle, Link)
