"""Read CUDA C++, as in an ordinary `.cu` file: choose a compiler, run it, and cache what it builds."""

import functools
import os
import pickle
import re
import time
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from warplens import cache, sources
from warplens.errors import InputError
from warplens.program.arch import Arch
from warplens.program.module import DeclaredParameter, ModuleInfo
from warplens.readers.binary import cubin, ptx
from warplens.readers.cuda import freshness, nvcc
from warplens.readers.cuda.build import Build, Job, Output
from warplens.readers.toolchain import tools


class Compiler(NamedTuple):
    """The chosen compiler. `name` is `nvcc` or `NVRTC`, and `remark` tells the user why it is not nvcc."""

    name: str
    path: Path
    remark: str = ""

    def compile(self, job: Job) -> Output:
        if self.name == "nvcc":
            return nvcc.compile_source(self.path, job)
        from warplens.readers.cuda import nvrtc

        return nvrtc.compile_source(self.path, job)


class _Built(NamedTuple):
    """A finished compilation. `snapshot` is the state of its headers, or None if the result can't be cached."""

    compiler: Compiler
    output: Output
    snapshot: freshness.HeaderSnapshot | None


def read(text: str, arch: Arch, name: str, build: Build) -> ModuleInfo:
    """Compile a source file for `arch`, and return its kernels. `name` is the file's name in messages."""
    name = ptx.writable(name)
    job = Job(name, text, arch, build)
    try:
        built = _cached(job)
    except InputError as rejection:
        # A kernel that launches other kernels needs that mode.
        if "requires separate compilation mode" not in str(rejection):
            raise
        job = replace(job, build=replace(build, options=(*build.options, "-rdc=true")))
        built = _cached(job)
    compiler, output, _ = built
    types = functools.partial(_declared, built, job)
    spelled = {symbol: template for template, symbol in output.symbols.items()}
    kernels = tuple(
        replace(
            kernel,
            alias=spelled.get(kernel.name),
            read_declared=functools.partial(types, kernel.name),
            read_volatile_ptx=functools.partial(_volatile_ptx, job),
        )
        for kernel in ptx.with_ptx(cubin.kernels(output.cubin), output.ptx)
    )
    release = f" {tools.nvcc_release(compiler.path)}" if compiler.name == "nvcc" else ""
    note = f"compiled for {kernels[0].arch if kernels else arch} with {compiler.name}{release}{compiler.remark}"
    return ModuleInfo(kernels, (note, *ptx.warnings_in(output.log)), output.sources, is_source=True)


def choose(arch: Arch, build: Build) -> Compiler:
    """Return the compiler that the user chose; by default nvcc if it can run here, and otherwise NVRTC."""
    if build.compiler == "nvrtc":
        return Compiler("NVRTC", tools.library("nvrtc", arch))
    if build.compiler not in ("auto", "nvcc") and not os.path.isfile(build.compiler):
        raise InputError(f"there is no compiler {build.compiler!r}; expected auto, nvcc, nvrtc or the path of an nvcc")
    try:
        if not nvcc.host_compiler(build.options):
            raise InputError("nvcc needs a C++ compiler such as g++")
        return Compiler(
            "nvcc", tools.nvcc(arch) if build.compiler in ("auto", "nvcc") else Path(build.compiler).absolute()
        )
    except InputError as error:
        if build.compiler != "auto":
            raise
        return Compiler("NVRTC", tools.library("nvrtc", arch), f", since {error}")


def _cached(job: Job) -> _Built:
    """Compile a job, unless the cache has a result whose headers are unchanged."""
    compiler = choose(job.arch, job.build)
    key = _key(compiler, job)
    if stored := cache.read("builds", key):
        earlier: _Built = pickle.loads(stored)
        if earlier.snapshot and earlier.snapshot.is_current():
            return earlier
    started = time.time_ns()
    compiler, output = _compile(compiler, job)
    snapshot = None if output.headers is None else freshness.take(output.headers, job.build.folders, started)
    built = _Built(compiler, output._replace(headers=None), snapshot)
    if snapshot:
        cache.write("builds", key, pickle.dumps(built))
    return built


def _key(compiler: Compiler, job: Job) -> str:
    host = nvcc.host_compiler(job.build.options)
    environment = [os.environ.get(variable) for variable in nvcc.ENVIRONMENT]
    # Any option may hold a relative path.
    place = os.getcwd() if job.build.options or any(environment) else None
    versions = (tools.identity(compiler.path), host and tools.identity(host), sources.digest(__name__))
    return cache.digest(job, job.build.folders, environment, place, versions)


def _compile(compiler: Compiler, job: Job) -> tuple[Compiler, Output]:
    """Compile a job, and fall back on NVRTC if nvcc rejects it.

    NVRTC accepts some files that nvcc does not: those that lack a host header, or `__device__` on a function.
    """
    try:
        return compiler, compiler.compile(job)
    except InputError as rejection:
        if compiler.remark:
            raise InputError(f"{rejection}\nwarplens used NVRTC, which accepts fewer files{compiler.remark}") from None
        if compiler.name != "nvcc" or job.build.compiler != "auto":
            raise
        reason = re.search(r"^.*\b(?:error|fatal)\b.*", str(rejection).partition("\n")[2], re.MULTILINE)
        remark = ", leaving out host code, since nvcc rejects the file" + (f": {reason[0][:200]}" if reason else "")
        try:
            fallback = Compiler("NVRTC", tools.library("nvrtc", job.arch), remark)
            output = fallback.compile(job)
        except InputError:
            raise rejection from None
        if ".entry" not in output.ptx:
            raise
        return fallback, output


def _declared(built: _Built, job: Job, symbol: str) -> list[DeclaredParameter]:
    """Return a kernel's declared parameters. Debug information changes the code, so this takes a separate build."""

    def find() -> bytes:
        from warplens.readers.binary import dwarf

        try:
            text = built.compiler.compile(replace(job, for_types=True)).ptx
        except InputError:
            text = ""
        return pickle.dumps({_stable(name): types for name, types in dwarf.from_ptx(text).items()})

    key = cache.digest(_key(built.compiler, job), built.snapshot and [h.digest for h in built.snapshot.headers])
    types: dict[str, list[DeclaredParameter]] = pickle.loads(
        cache.cached("types", key, find) if built.snapshot else find()
    )
    return types.get(_stable(symbol), [])


def _volatile_ptx(job: Job) -> str:
    """Return the PTX of a build in which the compiler may neither drop nor move an `asm` statement."""
    defines = {**job.build.defines, "asm(...)": "asm volatile(__VA_ARGS__)"}
    try:
        return _cached(replace(job, build=replace(job.build, defines=defines))).output.ptx
    except InputError:
        return ""


def _stable(symbol: str) -> str:
    """Remove the hash in the name of an anonymous namespace, which differs from one build to the next."""
    return re.sub(r"(_GLOBAL__N__|_INTERNAL_)[0-9a-f]{8}(_\d+_input_cu_)(?:[0-9a-f]{8})?", r"\1\2", symbol)
