"""The native code that notices when a file that may have a static CUDA runtime is loaded.

It runs for every shared object of every process under `exec`, and such a file also starts the interpreter. So a file
counts only if it has a section of kernels, or has a symbol table and the name of a runtime function in its last 8 MiB.
Two other runtimes are known by their paths.
"""

import mmap
import os

from warplens.dropin.loading.binding import HEADER_BYTES, SECTION_OFFSET_AT, SECTION_TABLE_AT, bind
from warplens.dropin.loading.dispatch import c_library
from warplens.dropin.loading.state import LibraryState
from warplens.native.decorators import native
from warplens.native.intrinsics import C_INT_MASK, invoke, peek, poke

BUFFER_BYTES = 4096
_SEARCHED_BYTES = 8 << 20
_READ = os.O_RDONLY | os.O_CLOEXEC
_RTLD_DL_LINKMAP = 2
_DL_INFO_BYTES = 32
_LINK_MAP_NAME_AT = 8
_NAMES_SECTION_AT = 62


@native
def _contains(state: LibraryState, start: int, size: int, text: int) -> int:
    libc = c_library(state)
    return invoke(libc.memmem, start, size, state.address + text, invoke(libc.strlen, state.address + text))


@native
def _may_have_runtime(state: LibraryState, file: int, buffer: int) -> int:
    libc = c_library(state)
    invoke(libc.pread, file, buffer, HEADER_BYTES, 0)
    section_table = peek(buffer + SECTION_TABLE_AT, 8)
    invoke(libc.pread, file, buffer, HEADER_BYTES, section_table + HEADER_BYTES * peek(buffer + _NAMES_SECTION_AT, 2))
    names_size = invoke(libc.pread, file, buffer, BUFFER_BYTES, peek(buffer + SECTION_OFFSET_AT, 8))
    if names_size < 1:
        return False
    if _contains(state, buffer, names_size, state.kernel_section_text):
        return True
    if not _contains(state, buffer, names_size, state.symbol_section_text):
        return False
    contents = invoke(libc.mmap, 0, section_table, mmap.PROT_READ, mmap.MAP_PRIVATE, file, 0)
    if contents == -1:
        return False
    searched = min(section_table, _SEARCHED_BYTES)
    found = _contains(state, contents + section_table - searched, searched, state.runtime_symbol_text)
    invoke(libc.munmap, contents, section_table)
    return found


@native
def inspect_file(state: LibraryState, code_address: int, buffer: int, start_warplens: int) -> None:
    """Look at the file that holds `code_address`. If it has CUDA code, bind it and see that warplens starts.

    A program may open NVIDIA's shared runtime by its path. The runtime of `cuda.bindings` is stripped, so Python binds
    it, and once warplens has started, an import hook sees to that.
    """
    libc = c_library(state)
    state.loading_thread = invoke(libc.pthread_self)
    state.loads += 1
    if not invoke(libc.dladdr1, code_address, buffer, buffer + _DL_INFO_BYTES, _RTLD_DL_LINKMAP) & C_INT_MASK:
        return
    link_map = peek(buffer + _DL_INFO_BYTES, 8)
    name = peek(link_map + _LINK_MAP_NAME_AT, 8)
    path = name if peek(name, 1) else state.address + state.program_path_text
    length = invoke(libc.strlen, path)
    errno_address = invoke(libc.errno_location)
    errno = peek(errno_address, 4)
    file = invoke(libc.open, path, _READ)
    has_code = True
    if _contains(state, path, length, state.bindings_file_text):
        state.bindings_path = path
    elif _contains(state, path, length, state.runtime_file_text) or _may_have_runtime(state, file, buffer):
        bind(state, file, peek(link_map, 8))
    else:
        has_code = False
    invoke(libc.close, file)
    if has_code and not state.resolver:
        invoke(start_warplens, 0, 0)
    poke(errno_address, 4, errno)
