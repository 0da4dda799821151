"""The happens-before order of commands. It follows from how the program submits them, not from when they run.

Commands that follow one another form a *chain*: a stream, or a path through a graph. Each command gets a timestamp with
a serial number. A vector clock has, for each chain, the last serial number that happens before a command.
"""

import itertools
from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from warplens.dropin.checking.stacks import HostStack

VectorClock = Mapping[Hashable, int]


class OpaqueWait:
    """A wait for a word in memory or for another process, as an entry of a vector clock.

    We can't tell which command ended such a wait, so every command that had run before `opened_at` counts as before it.
    """

    opened_at = 0


@dataclass(eq=False)
class Timestamp:
    """A command's place in the order.

    `where` names its stream or its graph's node, and `stack` is the host's at submission. `ran_at` is another serial
    number, which is taken once the command has run.
    """

    chain: Hashable
    serial: int
    clock: VectorClock
    where: str
    stack: HostStack
    ran_at: int = 0

    @property
    def follows_opaque_wait(self) -> bool:
        return any(isinstance(chain, OpaqueWait) for chain in self.clock)

    def is_before(self, clock: VectorClock) -> bool:
        """Whether the command happens before whatever has this vector clock."""
        if self.serial <= clock.get(self.chain, 0):
            return True
        return any(isinstance(chain, OpaqueWait) and 0 < self.ran_at < chain.opened_at for chain in clock)


class HappensBefore:
    """Issues serial numbers, joins vector clocks, and has the host's own clock."""

    def __init__(self) -> None:
        self.serials = itertools.count(1)
        self.settled = 0
        """No remembered command has a serial number up to this one, so clocks leave such entries out."""
        self.host: VectorClock = {}

    def is_known_to_host(self, timestamp: Timestamp) -> bool:
        """Whether the host has synchronized with a command, which may no longer be remembered."""
        return timestamp.serial <= self.settled or timestamp.is_before(self.host)

    def joined(self, *clocks: VectorClock) -> VectorClock:
        """Return the maximum of some vector clocks, without the entries that are settled."""
        result: dict[Hashable, int] = {}
        for clock in clocks:
            for chain, serial in clock.items():
                last = chain.opened_at or self.settled + 1 if isinstance(chain, OpaqueWait) else serial
                if last > self.settled and serial > result.get(chain, 0):
                    result[chain] = serial
        return result
