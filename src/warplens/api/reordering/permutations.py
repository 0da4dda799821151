"""Judge slots and indices that threads claim with atomics.

Order changes who gets which, but keeps something of each group of elements: the set of its values, its whole records,
or the way in which its ranges follow each other. Each of these invariants is a checksum. Where all runs here agree on
a group's checksum, although its values move, the GPU must agree too.
"""

from collections.abc import Callable, Iterator

import numpy as np

from warplens.api.reordering.elements import ElementTable, checksums, mixed, numbered
from warplens.api.reordering.memory import Addresses, Bits, Flags

_Invariant = tuple[Addresses, Callable[[Bits], Bits]]
"""Each element's group, and a function from the elements' values to their shares of the checksums."""
_NO_SIZE = np.iinfo(np.uint64).max


def _records(rows: Addresses, pcs: Addresses) -> Callable[[Bits], Bits]:
    """Hash whole records, such as a key and its value in two arrays, so that their fields must move together."""
    fields = numbered(rows, pcs)
    order = np.argsort(fields, kind="stable")
    ranks = np.empty_like(fields)
    ranks[order] = np.arange(order.size) - np.searchsorted(fields[order], fields[order])
    return lambda values: mixed(checksums(rows, mixed(values, pcs, ranks), rows.size)[rows], pcs, ranks)


def _range_sizes(table: ElementTable, chosen: Flags, groups: Addresses) -> Bits:
    """If each element is the start of a claimed range, its size is the distance to the start that was claimed next."""
    sizes = np.full(groups.size, _NO_SIZE, np.uint64)
    for values, tickets, threads in zip(table.values, table.tickets, table.threads, strict=True):
        order = np.lexsort((threads[chosen], tickets[chosen], groups))
        has_next = groups[order][1:] == groups[order][:-1]
        np.minimum.at(sizes, order[:-1][has_next], np.diff(values[chosen][order])[has_next])
    return sizes


def _ranges(sizes: Bits, groups: Addresses) -> Callable[[Bits], Bits]:
    """When ranges follow each other, each start cancels the end before it. Only the outermost two are left."""

    def shares(starts: Bits) -> Bits:
        edges = mixed(np.append(starts[sizes != 0], (starts + sizes)[sizes != 0]), np.tile(groups[sizes != 0], 2))
        is_adrift = (sizes == 0) & ~np.isin(mixed(starts, groups), edges)  # An empty range lies at another's edge.
        found: Bits = mixed(starts + sizes) - mixed(starts) + mixed(starts) * is_adrift
        return found

    return shares


def _invariants(table: ElementTable, chosen: Flags) -> Iterator[_Invariant]:
    fields = table.threads, table.pcs, table.tickets, table.counters
    threads, pcs, tickets, counters = (table.as_first_written(field)[chosen] for field in fields)
    everything = np.zeros_like(pcs)
    by_instruction = numbered(counters, pcs)
    for groups in (by_instruction, numbered(counters), numbered(pcs), everything):
        yield groups, mixed
    records = _records(numbered(threads, tickets), pcs)
    for groups in (numbered(counters), everything):
        yield groups, records
    yield by_instruction, _ranges(_range_sizes(table, chosen, by_instruction), by_instruction)


def _may_move(table: ElementTable, has_moved: Flags) -> Flags:
    """Find the elements that follow an atomic, and that moved here or are written in the same way as one that did.

    A slot may get equal values from different threads in every run here. And a GPU may let other warps in between the
    lanes of one atomic instruction, which no run here does.
    """
    pcs, counters = table.as_first_written(table.pcs), table.as_first_written(table.counters)
    claims = mixed(pcs, counters)
    is_alike = np.isin(claims, claims[has_moved]) | table.writer_varies & np.isin(pcs, pcs[has_moved])
    found: Flags = is_alike & (counters != 0)
    return found


def judge(table: ElementTable, candidates: Flags) -> tuple[Flags, Flags]:
    """Return the elements whose group keeps an invariant on the GPU, and those whose group breaks one."""
    chosen = candidates & _may_move(table, candidates & table.value_varies)
    kept, broken = np.zeros((2, chosen.size), bool)
    for groups, shares in _invariants(table, chosen) if chosen.any() else ():
        usual, *others, gpu = (
            checksums(groups, shares(row[chosen]), groups.size) for row in (*table.values, table.gpu)
        )
        is_invariant = (np.array(others) == usual).all(axis=0)
        is_invariant &= np.bincount(groups, table.value_varies[chosen], groups.size) > 0
        kept[chosen] |= (is_invariant & (gpu == usual))[groups]
        broken[chosen] |= (is_invariant & (gpu != usual))[groups]
    return kept, broken
