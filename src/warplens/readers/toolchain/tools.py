"""Find NVIDIA's tools. Those of CUDA 13 cover sm_75 and later, and those of CUDA 12 sm_50 and later."""

import contextlib
import ctypes
import functools
import importlib.util
import marshal
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from warplens import cache
from warplens.errors import InputError
from warplens.program.arch import Arch
from warplens.readers import limits

_OLDEST = {13: 75, 12: 50, 11: 35}
_NEWEST = {13: 1000, 12: 121, 11: 90}
_WHEELS = {"nvrtc": "nvidia-cuda-nvrtc", "nvJitLink": "nvidia-nvjitlink"}
_OLD_NVDISASM = "`micromamba create -p DIR -c conda-forge cuda-nvdisasm=12.9`, then WARPLENS_NVDISASM=DIR/bin/nvdisasm"


def _wheel_roots() -> Iterator[Path]:
    wheels = importlib.util.find_spec("nvidia")
    if wheels:
        for location in wheels.submodule_search_locations or ():
            yield from sorted(Path(location).iterdir())


def _home_roots() -> Iterator[Path]:
    return (Path(os.environ[variable]) for variable in ("CUDA_HOME", "CUDA_PATH") if os.environ.get(variable))


def _roots() -> Iterator[Path]:
    """Yield the folders laid out like a toolkit: the wheels, then CUDA_HOME, then those whose `bin` is on PATH."""
    yield from _wheel_roots()
    yield from _home_roots()
    yield from (Path(folder).parent for folder in os.get_exec_path() if folder)


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="warplens-") as folder:
        yield Path(folder).absolute()


def run(command: Sequence[str], scratch: Path, folder: Path | None = None) -> "subprocess.CompletedProcess[bytes]":
    """Run a tool, with its temporary files in `scratch`. On a timeout or an interrupt, its child processes end too."""
    name = Path(command[0]).name
    environment = os.environ | {"TMPDIR": str(scratch)}
    pipe = subprocess.PIPE
    try:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, cwd=folder, env=environment, process_group=0
        )
    except (OSError, ValueError) as error:
        raise InputError(f"can't run {name}: {error}") from None
    with process:
        try:
            output, errors = process.communicate(timeout=limits.TOOL_SECONDS)
        except subprocess.TimeoutExpired:
            raise InputError(f"{name} took more than {limits.TOOL_SECONDS} seconds") from None
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
    return subprocess.CompletedProcess(command, process.returncode, output, errors)


def call_in_process(script: str, arguments: tuple[Any, ...], failure: str) -> Any:
    """Run a Python script that reads marshalled arguments from one file and writes its result to another.

    If the script fails, the error's message begins with `failure`.
    """
    with scratch_folder() as scratch:
        request, result = scratch / "request", scratch / "result"
        request.write_bytes(marshal.dumps(arguments))
        done = run([sys.executable, "-IS", script, str(request), str(result)], scratch)
        if done.returncode:
            cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise InputError(f"{failure}: {cause or f'its status was {done.returncode}'}")
        return marshal.loads(result.read_bytes())


def identity(path: Path) -> tuple[str, int, int]:
    """Return a value for cache keys that changes whenever the tool does."""
    status = path.stat()
    return str(path), status.st_size, status.st_mtime_ns


def _covers(major: int, arch: Arch) -> bool:
    """Whether the tools of a major release of CUDA support an architecture."""
    return _OLDEST.get(major, _OLDEST[13]) <= arch.number <= _NEWEST.get(major, _NEWEST[13])


def _tool_output(path: Path, option: str) -> str:
    """Return what a tool prints for an option such as `--version`. The output is cached."""

    def ask() -> bytes:
        try:
            return subprocess.run([path, option], capture_output=True, timeout=30, check=False).stdout
        except (OSError, subprocess.TimeoutExpired):
            return b""

    return cache.cached("tools", cache.digest(identity(path), option), ask).decode(errors="replace")


def _release(path: Path) -> str | None:
    found = re.search(r"release (\d+\.\d+)", _tool_output(path, "--version"))
    return found[1] if found else None


def nvdisasm_release(path: Path) -> str | None:
    is_wheel = path.parent.parent.name == "cu13"  # Starting it only to ask would take half a second.
    return "13" if is_wheel else _release(path)


def nvcc_release(path: Path) -> str:
    return _release(path) or "of an unknown release"


def nvcc(arch: Arch) -> Path:
    """Find the first nvcc that builds for an architecture: in CUDA_HOME, on PATH, or in the wheel."""
    folders = [root / "bin" for root in _home_roots()]
    folders += [*map(Path, os.get_exec_path()), *(root / "bin" for root in _wheel_roots())]
    for path in ((folder / "nvcc").absolute() for folder in folders):
        if os.path.isfile(path) and f"sm_{arch.number}" in _tool_output(path, "--list-gpu-code").split():
            return path
    raise InputError(f"no nvcc here builds for {arch}")


def spare_toolkit() -> Path | None:
    """Return the wheels' toolkit, if a build would find no nvcc without it."""
    if any(_home_roots()) or shutil.which("nvcc"):
        return None
    return next((root for root in _wheel_roots() if (root / "bin" / "nvcc").is_file()), None)


def ptx_version(arch: Arch) -> str:
    """Return the newest version of PTX that the compiler for an architecture reads."""
    major = ctypes.c_uint()
    minor = ctypes.c_uint()
    open_library(library("nvJitLink", arch)).nvJitLinkVersion(ctypes.byref(major), ctypes.byref(minor))
    # CUDA 13.n has PTX 9.n. Some releases of CUDA 12 share a version with the one before.
    return f"{major.value - 4}.{minor.value if major.value > 12 or minor.value < 6 else minor.value - 1}"


def nvdisasm(arch: Arch) -> Path:
    """Find an nvdisasm that reads an architecture's cubins, or say how to install one."""
    chosen = [Path(path) for path in os.environ.get("WARPLENS_NVDISASM", "").split(os.pathsep) if path]
    for path in chosen:
        if not path.is_file():
            raise InputError(f"WARPLENS_NVDISASM names {path}, which is not a file")
    wheel_or_home = [root / "bin" / "nvdisasm" for root in _roots()]
    paths = [*chosen, *wheel_or_home, *(Path(folder, "nvdisasm") for folder in os.get_exec_path())]
    # An nvdisasm that was installed for old cubins may not read a newer compiler's, so try release 13 first for those.
    for oldest in (13, 0) if _covers(13, arch) else (0,):
        for path in filter(Path.is_file, paths):
            major = int((nvdisasm_release(path) or "-1").split(".")[0])
            if major >= oldest and _covers(major, arch):
                return path
    if arch.number < _OLDEST[12]:
        raise InputError(f"no current tool reads cubins for {arch}; give warplens a listing from an old cuobjdump")
    if arch.number < _OLDEST[13]:
        raise InputError(f"cubins for {arch} need nvdisasm 12: {_OLD_NVDISASM}")
    raise InputError("cubins need nvdisasm: `pip install nvidia-cuda-nvdisasm`, or set WARPLENS_NVDISASM")


def library(name: str, arch: Arch) -> Path:
    """Find the library `nvrtc` or `nvJitLink` for an architecture, or say how to install it."""
    for root in _roots():
        for major in (13, 12):
            for path in (root / folder / f"lib{name}.so.{major}" for folder in ("lib", "lib64")):
                if _covers(major, arch) and path.is_file():
                    return path
    if arch.number < _OLDEST[12]:
        raise InputError(f"no current compiler builds for {arch}; give warplens a listing from an old cuobjdump")
    wheel = _WHEELS[name] + ("-cu12" if arch.number < _OLDEST[13] else "")
    headers = (
        " nvidia-cuda-runtime-cu12 nvidia-cuda-cccl-cu12 nvidia-cuda-nvcc-cu12" if wheel.endswith("rtc-cu12") else ""
    )
    raise InputError(f"compiling for {arch} needs {name}: `pip install {wheel}{headers}`, or set CUDA_HOME")


@functools.cache
def open_library(path: Path) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise InputError(f"can't load {path}: {error}") from None


def include_folders(nvrtc: Path) -> list[Path]:
    """Return the folders of the CUDA headers that go with an NVRTC. CUDA 12 divides them among several wheels."""
    root = nvrtc.parent.parent
    roots = (
        [root.parent / name for name in ("cuda_runtime", "cuda_cccl", "cuda_nvcc")]
        if root.name == "cuda_nvrtc"
        else [root]
    )
    return [path for root in roots for path in (root / "include", root / "include" / "cccl") if path.is_dir()]
