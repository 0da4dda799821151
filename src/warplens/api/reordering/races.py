"""Judge elements that threads compete for: the last writer wins, or the first few get the slots of a full queue."""

import numpy as np

from warplens.api.reordering.elements import ElementTable, mixed, numbered
from warplens.api.reordering.memory import Addresses, Bits, Flags
from warplens.api.reordering.write_log import Update


def could_be_last(table: ElementTable) -> Flags:
    """Find the elements whose last writer varies, and whose value on the GPU is one that a rival thread leaves there.

    A rival's last write counts only if it has the same value in every run, which rules out the steps of an update
    under a lock. Its instruction must also have come last in some run, which rules out an initial value.
    """
    finals = []
    for owners, _, pieces in table.writes:
        from_end = np.unique(mixed(owners, pieces["thread"])[::-1], return_index=True)[1]
        last = owners.size - 1 - from_end
        finals.append((owners[last], pieces[last]))
    owners, pieces = (np.concatenate(column) for column in zip(*finals, strict=True))
    rivals = numbered(owners, pieces["thread"])
    is_the_gpus = (pieces["value"] == table.gpu[owners]) & (pieces["update"] <= Update.EXCHANGE)
    always_is = np.bincount(rivals, ~is_the_gpus)[rivals] == 0
    has_come_last = np.isin(mixed(owners, pieces["pc"] + 1), mixed(np.indices(table.pcs.shape)[1], table.pcs))
    found = np.zeros(table.addresses.size, bool)
    found[owners[always_is & has_come_last]] = True
    return found & table.writer_varies


def could_take_slot(table: ElementTable) -> Flags:
    """Find the claimed slots whose value on the GPU is one that some run has in a slot of the same queue.

    A queue is the slots that one instruction fills after one counter, if a thread lands in different ones in different
    runs. The GPU may not have more copies of a value there than any run has.
    """
    queues = mixed(table.as_first_written(table.pcs), table.as_first_written(table.counters))
    writers = [mixed(queues, threads) for threads in table.threads]
    has_moved = np.zeros(queues.size, bool)
    for earlier, later, counters in zip(writers, writers[1:], table.counters[1:], strict=False):
        has_moved |= (counters != 0) & (earlier != later) & np.isin(later, earlier)
    is_queue = np.isin(queues, queues[has_moved])
    wanted = mixed(queues, table.gpu)
    available = np.max([_copies(wanted, mixed(queues, values)) for values in table.values], axis=0)
    found: Flags = is_queue & table.value_varies & (_copies(wanted, wanted) <= available)
    return found


def _copies(keys: Bits, among: Bits) -> Addresses:
    """Count how often each key occurs in an array."""
    ordered = np.sort(among)
    return np.searchsorted(ordered, keys, "right") - np.searchsorted(ordered, keys, "left")
