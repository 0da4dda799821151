"""The native code that redirects the calls to a statically linked CUDA runtime to ours, as relinking the file would.

The first instruction of each documented function becomes a jump. That is done in memory, before any code of the file
has run, and so under the loader's lock. The functions are found by their symbols, so a stripped file is left as it is.
"""

import mmap
import os

from warplens.dropin.loading.dispatch import c_library
from warplens.dropin.loading.state import Jump, LibraryState
from warplens.native.decorators import native
from warplens.native.intrinsics import C_INT_MASK, invoke, peek, poke
from warplens.native.records import size_of

HEADER_BYTES = 64
"""An ELF file's header and a section's header have the same size."""
SECTION_TABLE_AT = 40
SECTION_OFFSET_AT = 24
_SECTION_COUNT_AT = 60
_SECTION_TYPE_AT, _SECTION_SIZE_AT, _SECTION_LINK_AT = 4, 32, 40
_SYMTAB, _DYNAMIC, _DYNSYM = 2, 6, 11
_SYMBOL_BYTES = 24
_SYMBOL_INFO_AT, _SYMBOL_SECTION_AT, _SYMBOL_VALUE_AT, _SYMBOL_SIZE_AT = 4, 6, 8, 16
_FUNCTION = 2
_TAG_BYTES = 16
_NEEDED = 1
_JUMP_BYTES = size_of(Jump)
_IF_LOADED = os.RTLD_LAZY | os.RTLD_NOLOAD
_RUNNABLE = mmap.PROT_READ | mmap.PROT_EXEC


@native
def _contents(image: int, section: int) -> int:
    return image + peek(section + SECTION_OFFSET_AT, 8)


@native
def _size(section: int) -> int:
    return peek(section + _SECTION_SIZE_AT, 8)


@native
def _fits(offset: int, size: int, file_size: int) -> int:
    return offset >= 0 and size > 0 and size <= file_size - offset


@native
def _strings_of(image: int, table: int) -> int:
    return image + peek(image + SECTION_TABLE_AT, 8) + HEADER_BYTES * peek(table + _SECTION_LINK_AT, 4)


@native
def _table(image: int, file_size: int, type: int) -> int:
    """Return the header of the section of a type, or zero unless both it and its strings are whole."""
    first, count = peek(image + SECTION_TABLE_AT, 8), peek(image + _SECTION_COUNT_AT, 2)
    if not _fits(first, HEADER_BYTES * count, file_size):
        return 0
    for number in range(count):
        table = image + first + HEADER_BYTES * number
        if peek(table + _SECTION_TYPE_AT, 4) == type and peek(table + _SECTION_LINK_AT, 4) < count:
            strings = _strings_of(image, table)
            is_whole = _fits(_contents(0, table), _size(table), file_size)
            is_whole = is_whole and _fits(_contents(0, strings), _size(strings), file_size)
            return table if is_whole and not peek(_contents(image, strings) + _size(strings) - 1, 1) else 0
    return 0


@native
def _string(image: int, table: int, offset: int) -> int:
    """Return a string that a table names. An offset beyond the strings gives an empty one."""
    strings = _strings_of(image, table)
    return _contents(image, strings) + min(offset, _size(strings) - 1)


@native
def _starts_with(state: LibraryState, string: int, text: int) -> int:
    libc = c_library(state)
    prefix = state.address + text
    if peek(string, 1) != peek(prefix, 1):
        return False
    return not invoke(libc.strncmp, string, prefix, invoke(libc.strlen, prefix)) & C_INT_MASK


@native
def _has_shared_runtime(state: LibraryState, image: int, file_size: int) -> int:
    table = _table(image, file_size, _DYNAMIC)
    for number in range(_size(table) // _TAG_BYTES if table else 0):
        tag = _contents(image, table) + _TAG_BYTES * number
        name = _string(image, table, peek(tag + 8, 4))
        if peek(tag, 8) == _NEEDED and _starts_with(state, name, state.soname_prefix_text):
            return True
    return False


@native
def _runtime_name(state: LibraryState, image: int, table: int, symbol: int) -> int:
    """Return the name of a symbol if it may define a function of the runtime, and otherwise zero.

    A function that has no room for a jump is left out. On AArch64 the runtime has one, which only returns null.
    """
    is_function = peek(symbol + _SYMBOL_INFO_AT, 1) & 0xF == _FUNCTION and peek(symbol + _SYMBOL_SECTION_AT, 2)
    if not is_function or peek(symbol + _SYMBOL_SIZE_AT, 8) + state.function_alignment <= state.jump_bytes:
        return 0
    name = _string(image, table, peek(symbol, 4))
    has_prefix = _starts_with(state, name, state.prefix_text) or _starts_with(state, name, state.inner_prefix_text)
    return name if has_prefix else 0


@native
def _defines(state: LibraryState, image: int, table: int, text: int) -> int:
    for number in range(_size(table) // _SYMBOL_BYTES):
        name = _runtime_name(state, image, table, _contents(image, table) + _SYMBOL_BYTES * number)
        if name and not invoke(c_library(state).strcmp, name, state.address + text) & C_INT_MASK:
            return True
    return False


@native
def _our_runtime(state: LibraryState, image: int, table: int) -> int:
    """Return the handle of our runtime for the release that a file has, or zero if it has none that we serve."""
    if not _defines(state, image, table, state.runtime_symbol_text):
        return 0
    if _defines(state, image, table, state.only_in_12_text):
        return invoke(c_library(state).dlopen, state.address + state.runtime_12_text, _IF_LOADED)
    if _defines(state, image, table, state.only_before_13_text):
        return 0
    return invoke(c_library(state).dlopen, state.address + state.runtime_13_text, _IF_LOADED)


@native
def _flush_instruction_cache(state: LibraryState, start: int, end: int) -> None:
    libc = c_library(state)
    library = invoke(libc.dlopen, state.address + state.libgcc_text, os.RTLD_LAZY)
    if library:
        invoke(invoke(libc.dlsym, library, state.address + state.clear_cache_text), start, end)


@native
def redirect(state: LibraryState, jumps: int, count: int) -> None:
    """Write an array of `Jump`s, which are all in one file.

    A jump may reach into the padding after a short function. If one would reach the next function, none is written.
    """
    libc = c_library(state)
    if not count:
        return
    start, end = Jump.at(jumps).function, 0
    for number in range(count):
        function = Jump.at(jumps + _JUMP_BYTES * number).function
        start, end = min(start, function), max(end, function + state.jump_bytes)
        for other in range(count):
            distance = Jump.at(jumps + _JUMP_BYTES * other).function - function
            if distance > 0 and distance < state.jump_bytes:
                return
    start &= -(invoke(libc.getpagesize) & C_INT_MASK)
    # Other threads may be running code in these pages, so they stay executable.
    if invoke(libc.mprotect, start, end - start, _RUNNABLE | mmap.PROT_WRITE) & C_INT_MASK:
        return
    for number in range(count):
        jump = Jump.at(jumps + _JUMP_BYTES * number)
        invoke(libc.memcpy, jump.function, state.jump_code.address, state.jump_bytes)
        poke(jump.function + state.jump_target_at, 8, jump.target)
    _flush_instruction_cache(state, start, end)
    invoke(libc.mprotect, start, end - start, _RUNNABLE)


@native
def _bind_image(state: LibraryState, image: int, file_size: int, load_bias: int) -> None:
    libc = c_library(state)
    table = _table(image, file_size, _SYMTAB) or _table(image, file_size, _DYNSYM)
    if not table or _has_shared_runtime(state, image, file_size):
        return
    ours = _our_runtime(state, image, table)
    symbols = _size(table) // _SYMBOL_BYTES
    jumps = invoke(libc.malloc, _JUMP_BYTES * symbols) if ours else 0
    if not jumps:
        return
    count = 0
    for number in range(symbols):
        symbol = _contents(image, table) + _SYMBOL_BYTES * number
        name = _runtime_name(state, image, table, symbol)
        jump = Jump.at(jumps + _JUMP_BYTES * count)
        jump.function = load_bias + peek(symbol + _SYMBOL_VALUE_AT, 8)
        jump.target = invoke(libc.dlsym, ours, name) if name else 0
        count += jump.target != 0
    redirect(state, jumps, count)
    invoke(libc.free, jumps)
    invoke(libc.dlerror)  # The program must not see the failed look-ups.


@native
def bind(state: LibraryState, file: int, load_bias: int) -> None:
    """Redirect the runtime in a loaded file, if it has one. `file` is a descriptor for it."""
    libc = c_library(state)
    size = invoke(libc.lseek, file, 0, os.SEEK_END)
    image = invoke(libc.mmap, 0, size, mmap.PROT_READ, mmap.MAP_PRIVATE, file, 0) if size >= HEADER_BYTES else -1
    if image != -1:
        _bind_image(state, image, size, load_bias)
        invoke(libc.munmap, image, size)
