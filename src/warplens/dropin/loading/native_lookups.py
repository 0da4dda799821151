"""Give a loaded file a stand-in's function when it looks one up in NVIDIA's file with `dlsym`.

XLA links with none of NVIDIA's libraries, and looks up every function that it calls. So its own references to `dlsym`
are bound again, in memory, to a function that tries the stand-ins first. That function is native, because destructors
still look functions up after the interpreter has gone.
"""

import ctypes
import functools
import mmap
import os

from warplens import sources
from warplens.dropin import abi
from warplens.dropin.loading import objects
from warplens.native import jit
from warplens.native.writer import FunctionWriter
from warplens.readers.binary.elf import RELOCATION_LAYOUTS, SYMBOL_LAYOUT, Elf

_LIBC = ctypes.CDLL(None)
_LIBC.mprotect.argtypes = [ctypes.c_uint64, ctypes.c_uint64, ctypes.c_int]


def _write_look_up() -> list[FunctionWriter]:
    """A search of the stand-ins' file goes on into the C library, so a result counts only if it lies in that file."""
    code = FunctionWriter("look_up", "ptr", ["ptr %handle", "ptr %name"])
    own = code.call("ptr", "dlsym", ("ptr", code.external("stand_ins")), ("ptr", "%name"))
    code.require(code.value(f"icmp uge ptr {own}, {code.external('first_stand_in')}"), "other")
    code.require(code.value(f"icmp ule ptr {own}, {code.external('last_stand_in')}"), "other")
    code.do(f"ret ptr {own}")
    code.start("other")
    # `dlsym` takes the scope of a search from its return address, which a tail call keeps.
    found = code.value("musttail call ptr @dlsym(ptr %handle, ptr %name)")
    code.do(f"ret ptr {found}")
    return [code]


@functools.cache
def _look_up() -> int:
    """Return the address of the function that takes the place of `dlsym`."""
    names = abi.exports(abi.LIBRARIES)
    symbols = {
        "dlsym": ctypes.cast(_LIBC.dlsym, ctypes.c_void_p).value or 0,
        "stand_ins": ctypes.CDLL(abi.LIBRARIES)._handle,  # noqa: SLF001
        "first_stand_in": objects.address_of(abi.LIBRARIES, names[0]),
        "last_stand_in": objects.address_of(abi.LIBRARIES, names[-1]),
    }
    linked = jit.load((__name__, sources.digest(__name__)), _write_look_up, symbols.__getitem__)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(linked.owner))  # The code must outlive the interpreter.
    return linked.addresses["look_up"]


def _references(path: str) -> list[int]:
    """Return the offsets of the words in which the loader puts the address of `dlsym` for a file."""
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        elf = Elf(data)
        names = elf.named(".dynstr")
        symbols = enumerate(elf.table(".dynsym", SYMBOL_LAYOUT))
        wanted = {number for number, (name, *_) in symbols if names.startswith(b"dlsym\0", name)}
        relocations = elf.table(".rela.plt", RELOCATION_LAYOUTS[".rela"])
        return [offset for offset, _, symbol, _ in relocations if symbol in wanted]


def prefer_stand_ins(mappings: list[objects.Mapping]) -> None:
    """Redirect the look-ups of the files that these mappings belong to."""
    for path in {each.path for each in mappings}:
        own = [each for each in mappings if each.path == path]
        for address in (own[0].start + offset for offset in _references(path)):
            page = address & -mmap.PAGESIZE
            if _LIBC.mprotect(page, mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_WRITE):
                raise OSError(f"can't redirect the look-ups of {os.path.basename(path)}")
            ctypes.c_uint64.from_address(address).value = _look_up()
            if any(each.start <= address < each.end and "w" not in each.permissions for each in own):
                _LIBC.mprotect(page, mmap.PAGESIZE, mmap.PROT_READ)
