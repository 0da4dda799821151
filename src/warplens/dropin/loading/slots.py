"""Change the slots of the global offset table, through which a loaded file calls the functions that it imports."""

import ctypes
import mmap
import os
from collections.abc import Mapping

import numpy as np

from warplens.dropin.loading import objects
from warplens.readers.binary.elf import SYMBOL_LAYOUT, Elf

_RELOCATION = np.dtype([("offset", "<u8"), ("type", "<u4"), ("symbol", "<u4"), ("addend", "<i8")])
_TYPE_AT = 16
_AT_FIXED_ADDRESSES = 2
_LIBC = ctypes.CDLL(None)
_LIBC.mprotect.argtypes = [ctypes.c_uint64, ctypes.c_uint64, ctypes.c_int]


def _slots(first: objects.Mapping, substitutes: Mapping[str, int]) -> dict[int, int]:
    """Return the address of each word through which a file calls one of the functions, with that one's substitute."""
    wanted = {f"{name}\0".encode(): address for name, address in substitutes.items()}
    with open(first.path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        elf = Elf(data)
        load_bias = 0 if data[_TYPE_AT] == _AT_FIXED_ADDRESSES else first.start
        names, symbols = elf.named(".dynstr"), elf.table(".dynsym", SYMBOL_LAYOUT)
        tables = [np.frombuffer(elf.named(name), _RELOCATION) for name in (".rela.plt", ".rela.dyn")]
    return {
        load_bias + offset: address
        for number, (start, _, _, section, *_) in enumerate(symbols)
        if not section
        for name, address in wanted.items()
        if names.startswith(name, start)
        for relocations in tables
        for offset in relocations["offset"][relocations["symbol"] == number].tolist()
    }


def substitute(mappings: list[objects.Mapping], substitutes: Mapping[str, int]) -> None:
    """Redirect the imports of the files that these mappings belong to. `substitutes` has an address for each name."""
    for path in {each.path for each in mappings}:
        own = [each for each in mappings if each.path == path]
        for address, function in _slots(own[0], substitutes).items():
            page = address & -mmap.PAGESIZE
            if _LIBC.mprotect(page, mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_WRITE):
                raise OSError(f"can't rebind the functions of {os.path.basename(path)}")
            ctypes.c_uint64.from_address(address).value = function
            if any(each.start <= address < each.end and "w" not in each.permissions for each in own):
                _LIBC.mprotect(page, mmap.PAGESIZE, mmap.PROT_READ)
