"""What a kernel shows of whether it stores structures, whose padding may stay undefined."""

import re

import numpy as np
from numpy.typing import NDArray

from warplens.analysis.facts import Facts
from warplens.analysis.solver import reachable
from warplens.ir import ops
from warplens.ir.effects import Store, Write
from warplens.ir.nodes import Node, walk
from warplens.ir.types import U32
from warplens.program.module import KernelInfo
from warplens.program.names import is_from_numba
from warplens.program.types import Opaque, Pointer, Struct
from warplens.readers import c_types

_WIDEST_ALIGNMENT = 128
_NUMBA_ELEMENT = re.compile(r"\bArray<([^,<]+)")
_COPYING = frozenset({ops.REGISTER, ops.SHUFFLE})
_ARITHMETIC = frozenset({ops.ADD, ops.SUB, ops.MUL, ops.FADD, ops.FMUL, ops.FMA})


def _scopes(kernel: KernelInfo) -> list[str]:
    """Return the namespaces of a kernel, and then its own name."""
    return re.split("[<(]", kernel.signature.replace("(anonymous namespace)", ""))[0].removeprefix("void ").split("::")


def is_from_thrust_or_cub(kernel: KernelInfo) -> bool:
    return not {"thrust", "cub"}.isdisjoint(_scopes(kernel))


def stores_only_numbers(kernel: KernelInfo) -> bool:
    """Whether a kernel's language or library shows that it stores no structure.

    Numba's signatures name the elements of their arrays. Of PyTorch's own kernels, only the reductions keep structures
    in memory. Triton has none: its kernels have plain names, a fixed size of block, and lines in Python files.
    """
    if is_from_numba(kernel.name):
        elements = _NUMBA_ELEMENT.findall(kernel.signature)
        return bool(elements) and all(c_types.known(each) or each.startswith("complex") for each in elements)
    if _scopes(kernel)[:2] == ["at", "native"]:
        return "reduce_kernel" not in _scopes(kernel)
    is_like_triton = kernel.signature == kernel.name and bool(kernel.required_block or kernel.max_threads)
    return is_like_triton and b".py\0" in (kernel.image or b"")


def points_to_structure(kernel: KernelInfo) -> bool:
    """Whether a kernel's signature has a pointer to a class. Thrust and CUB keep theirs behind iterators."""
    types = (parameter.type for parameter in kernel.parameters or ())
    has_pointer = any(isinstance(each, Pointer) and isinstance(each.target, Opaque | Struct) for each in types)
    return has_pointer or is_from_thrust_or_cub(kernel)


def may_reach_structure(kernel: KernelInfo) -> bool:
    """Whether a kernel points to a class, or takes one by value, which may hold any pointer."""
    return points_to_structure(kernel) or any(isinstance(e.type, Opaque | Struct) for e in kernel.parameters or ())


def gaps(undefined: NDArray[np.bool_], start: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return where each run of undefined bytes starts and ends. There is a flag for each byte from `start` on."""
    starts, ends = (np.flatnonzero(np.diff(undefined, prepend=False, append=False)) + start).reshape(-1, 2).T
    return starts, ends


def may_be_for_alignment(starts: NDArray[np.int64], ends: NDArray[np.int64]) -> bool:
    """Whether each gap is shorter than the alignment of what follows it."""
    return bool((ends - starts < np.minimum(ends & -ends, _WIDEST_ALIGNMENT)).all())


def computed_words(facts: Facts, address: int) -> list[bool]:
    """Return whether each word that an instruction stores is a result of arithmetic. Padding is only ever copied."""
    index = facts.code.index_at.get(address, -1)

    def copied(read: tuple[int, Node | None]) -> list[tuple[int, Node | None]]:
        reader, node = read
        if node and node.op is ops.SHUFFLE:  # The arithmetic for the source lane is no part of the value.
            return [(reader, each) for each in walk(node.args[:1]) if each.op is ops.REGISTER and each.type is U32]
        if not node or node.op is not ops.REGISTER:
            return []
        found = []
        for producer in facts.producers.of.get(reader, {}).get(node.detail, [-1]):
            effects = facts.semantics[producer].effects if producer in facts.semantics else ()
            values = (each.value for each in effects if isinstance(each, Write) and each.register == node.detail)
            found.append((producer, next(values, None)))
        return found

    def is_computed(word: Node) -> bool:
        start: tuple[int, Node | None] = index, word
        values = [node for _, node in reachable([start], copied) if not node or node.op not in _COPYING]
        return all(node and any(each.op in _ARITHMETIC for each in walk([node])) for node in values)

    accesses = facts.semantics[index].accesses if index in facts.semantics else ()
    return [is_computed(word) for effect in accesses if isinstance(effect, Store) for word in effect.words]
