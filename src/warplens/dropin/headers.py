"""What CUDA's public headers declare: the functions, the enumerations, and the layout of a structure."""

import ctypes
import functools
import json
import re
from typing import Any

from warplens import cache
from warplens.errors import InputError
from warplens.program.arch import Arch
from warplens.readers.toolchain import tools

DRIVER, RUNTIME = "libcuda.so.1", "libcudart.so.13"
_FILES = ("cuda.h", "cuda_runtime_api.h", "driver_types.h")
_FIELD_TYPES: dict[str, Any] = {"char": ctypes.c_char, "size_t": ctypes.c_size_t, "cudaUUID_t": ctypes.c_char * 16}


@functools.cache
def _declared() -> dict[str, Any]:
    folders = tools.include_folders(tools.library("nvrtc", Arch(90)))
    paths = [next((folder / name for folder in folders if (folder / name).is_file()), None) for name in _FILES]
    if not all(paths):
        raise InputError("CUDA's headers are missing: `pip install nvidia-cuda-runtime`")

    def parse() -> bytes:
        driver, runtime, types = (
            re.sub(r"/\*.*?\*/|//[^\n]*", "", path.read_text(), flags=re.DOTALL) for path in filter(None, paths)
        )
        values = re.findall(
            r"\b((?:CUDA_ERROR|CUDA_SUCCESS|CU_DEVICE_ATTRIBUTE|cudaError|cudaSuccess)\w*)\s*=\s*(\d+)", driver + types
        )
        structure = re.findall(r"struct __device_builtin__ cudaDeviceProp\s*\{(.*?)\};", types, re.DOTALL)[0]
        found = {
            DRIVER: sorted(
                {*re.findall(r"CUDAAPI\s+(cu\w+)\s*\(", driver), *re.findall(r"\bcu[A-Z]\w+_v\d\b", driver)}
            ),
            RUNTIME: sorted(set(re.findall(r"CUDARTAPI\s+(cuda\w+)\s*\(", runtime))),
            "values": {name: int(value) for name, value in values},
            "properties": re.findall(r"(\w+)\s+(\w+)(?:\[(\d+)\])?;", structure),
            "version": int(re.findall(r"#define CUDA_VERSION (\d+)", driver)[0]),
        }
        return json.dumps(found).encode()

    key = cache.digest([tools.identity(path) for path in filter(None, paths)], cache.source_digest())
    return dict(json.loads(cache.cached("headers", key, parse)))


def functions(library: str) -> list[str]:
    return list(_declared()[library])


def version() -> int:
    return int(_declared()["version"])


@functools.cache
def names(*prefixes: str) -> dict[int, str]:
    """The first name of each value of an enumeration."""
    return {value: name for name, value in reversed(_declared()["values"].items()) if name.startswith(prefixes)}


@functools.cache
def device_properties() -> type[ctypes.Structure]:
    fields = [(name, _FIELD_TYPES.get(kind, ctypes.c_int), count) for kind, name, count in _declared()["properties"]]
    laid_out = [(name, kind * int(count) if count else kind) for name, kind, count in fields]
    return type("cudaDeviceProp", (ctypes.Structure,), {"_fields_": laid_out})
