"""Compile LLVM modules, keep their object code on disk, and link it into this process."""

import contextlib
import functools
import itertools
import json
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm

from warplens import cache, settings, sources
from warplens.native import instruction_cache
from warplens.native.host import Host, host
from warplens.native.writer import FunctionWriter, module

KIND = "code"
"""The kind of the cache's entries that hold object code."""
LOCK = threading.RLock()
# A forked child has none of its parent's other threads, so none of them may be in the middle of compiling.
os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release)
_library_numbers = itertools.count()


class LinkedCode(NamedTuple):
    """The addresses of linked functions, by name. The code stays in memory as long as `owner` does."""

    addresses: dict[str, int]
    owner: Any


@functools.cache
def _target_machine(target: Host, is_draft: bool) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=0 if is_draft else 1, reloc="pic", codemodel="small"
    )


@functools.cache
def _linker() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)


def object_code(text: str, target: Host, optimize: bool = False, is_draft: bool = False) -> bytes:
    """Compile an LLVM module to an object file.

    Kernels are simplified as they are built, so only the runtime is worth the time that `optimize` takes. Code
    that `is_draft` is translated as it stands, which takes a twentieth of that time.
    """
    machine = _target_machine(target, is_draft)
    with llvm.parse_assembly(text, llvm.create_context()) as parsed:
        parsed.triple = target.triple
        parsed.data_layout = str(machine.target_data)
        parsed.verify()
        if optimize:
            tuning = llvm.create_pipeline_tuning_options(speed_level=2)
            tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_unrolling = False
            passes = llvm.create_pass_builder(machine, tuning)
            passes.getModulePassManager().run(parsed, passes)
        with _in_written_order() if target.is_x86 and not optimize else contextlib.nullcontext():
            return bytes(machine.emit_object(parsed))


@contextlib.contextmanager
def _in_written_order() -> Iterator[None]:
    """Turn off LLVM's instruction scheduler, which pulls apart the chains that kernels interleave to hide latency.

    The option is the whole process's, and a program such as Numba may be using the same LLVM.
    """
    llvm.set_option("", "-enable-misched=false")
    try:
        yield
    finally:
        llvm.set_option("", "-enable-misched=true")


def cache_key(key: object) -> str:
    return cache.digest(key, host(), llvmlite.__version__, sources.digest(__name__))


def entry(functions: Sequence[FunctionWriter], target: Host, optimize: bool = False, is_draft: bool = False) -> bytes:
    """Compile functions to an entry for the cache: a line with their exports and imports, and then the object file."""
    text, imports = module(functions)
    names = json.dumps([[function.name for function in functions if not function.is_private], imports])
    return names.encode() + b"\n" + object_code(text, target, optimize, is_draft)


def link(object_files: Sequence[bytes], imports: Mapping[str, int], exports: Sequence[str]) -> LinkedCode:
    """Link object files into this process. A symbol that `imports` does not give is looked up in the process."""
    with LOCK:
        builder = llvm.JITLibraryBuilder().add_current_process()
        for code in object_files:
            builder.add_object_img(code)
        for name, address in imports.items():
            builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        owner = builder.link(_linker(), f"library{next(_library_numbers)}")
        instruction_cache.synchronize_cores()
        return LinkedCode({name: owner[name] for name in exports}, owner)


def load(
    key: object,
    write: Callable[[], Sequence[FunctionWriter]],
    resolve: Callable[[str], int],
    optimize: bool = False,
    label: str = "",
    is_draft: bool = False,
) -> LinkedCode:
    """Link the code that is cached under `key`, or else compile and link the functions that `write` returns.

    `key` must cover the source that writes them. `resolve` gives the address of each symbol that they import. `label`
    names the code in a perf map.
    """
    with LOCK:
        stored = cache.cached(KIND, cache_key(key), lambda: entry(write(), host(), optimize, is_draft))
        names, _, code = stored.partition(b"\n")
        exports, imports = json.loads(names)
        linked = link([code], {name: resolve(name) for name in imports}, exports)
        if settings.debugs("perf"):
            from warplens.native import perf_map

            perf_map.add(code, linked.addresses, label)
        return linked
