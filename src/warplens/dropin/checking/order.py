"""The happens-before order of commands. It follows from how the program submits them, not from when they run.

Commands that follow one another form a *chain*: a stream, or a path through a graph. Each command gets a timestamp with
a serial number. A vector clock has, for each chain, the last serial number that happens before a command.
"""

import bisect
import itertools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from warplens.dropin.checking.stacks import HostStack

VectorClock = Mapping[Hashable, int]


class OpaqueWait:
    """A wait for a word in memory or for another process, as an entry of a vector clock.

    We can't tell which command ended such a wait, so every command that had run before `opened_at` counts as before it.
    """

    opened_at = 0


class LateClocks:
    """What a series of commands turn out to come after, as an entry of a vector clock.

    A collective comes after the work of the ranks that it receives from, whose calls may be made later than its own.
    """

    def __init__(self) -> None:
        self.changed_at = 0
        self.learned: list[tuple[int, VectorClock]] = []
        """The serial number of a command, and all that is known to come before its end. The oldest is first."""

    def at(self, serial: int) -> VectorClock:
        position = bisect.bisect(self.learned, serial, key=lambda entry: entry[0])
        return self.learned[position - 1][1] if position else {}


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
        for chain, serial in clock.items():
            if isinstance(chain, OpaqueWait) and 0 < self.ran_at < chain.opened_at:
                return True
            if isinstance(chain, LateClocks) and self.is_before(chain.at(serial)):
                return True
        return False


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
                last = chain.changed_at if isinstance(chain, LateClocks) else last
                if last > self.settled and serial > result.get(chain, 0):
                    result[chain] = serial
        return result

    def promise(self, late: LateClocks) -> VectorClock:
        """Return the entry for the next command of a series, which `learn` will give its meaning."""
        late.changed_at = next(self.serials)
        return {late: late.changed_at}

    def learn(self, late: LateClocks, own: VectorClock, clocks: Sequence[VectorClock]) -> None:
        """Note that the running command, whose clock is `own`, comes after these clocks."""
        nested = (chain.at(at) for each in clocks for chain, at in each.items() if isinstance(chain, LateClocks))
        known = self.joined(late.at(own[late]), *clocks, *nested)
        late.changed_at = next(self.serials)
        if late.learned and late.learned[-1][0] <= self.settled:  # All that they tell of has been forgotten.
            late.learned = late.learned[-1:]
        late.learned.append(
            (own[late], {chain: at for chain, at in known.items() if not isinstance(chain, LateClocks)})
        )
