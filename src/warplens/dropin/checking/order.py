"""Happens-before among commands, as the program gives them. It does not depend on when they really run.

Commands that follow one another form a *line*: a stream, or a chain of a graph's nodes. Each command takes a *turn*,
with a serial number. A *clock* has, for each line, the last serial number that comes before.
"""

import itertools
from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from warplens.dropin.checking.stacks import HostStack

VectorClock = Mapping[Hashable, int]


class OpaqueWait:
    """A wait for a word in memory or for another process. Whatever had run when it opened may be what opened it."""

    opened_at = 0


@dataclass(eq=False)
class Timestamp:
    """`where` names the stream or the graph. `ran_at` is a serial number too, taken when the command has run."""

    chain: Hashable
    serial: int
    clock: VectorClock
    where: str
    stack: HostStack
    ran_at: int = 0

    def is_before(self, clock: VectorClock) -> bool:
        if self.serial <= clock.get(self.chain, 0):
            return True
        return any(isinstance(chain, OpaqueWait) and 0 < self.ran_at < chain.opened_at for chain in clock)


class HappensBefore:
    """Clocks leave out what is `settled`: nothing that is still remembered has such a serial number."""

    def __init__(self) -> None:
        self.serials = itertools.count(1)
        self.settled = 0
        self.host: VectorClock = {}

    def joined(self, *clocks: VectorClock) -> VectorClock:
        result: dict[Hashable, int] = {}
        for clock in clocks:
            for chain, serial in clock.items():
                last = chain.opened_at or self.settled + 1 if isinstance(chain, OpaqueWait) else serial
                if last > self.settled and serial > result.get(chain, 0):
                    result[chain] = serial
        return result


@dataclass
class ChainCursor:
    """Where the next command of a line will be. While it has a `shared_timestamp` turn, all commands share that."""

    order: HappensBefore
    chain: Hashable
    clock: VectorClock
    where: str
    stack: HostStack
    shared_timestamp: Timestamp | None = None

    def next_timestamp(self) -> Timestamp:
        if self.shared_timestamp:
            return self.shared_timestamp
        serial = next(self.order.serials)
        self.clock = {**self.clock, self.chain: serial}
        return Timestamp(self.chain, serial, self.clock, self.where, self.stack)

    def join(self, *clocks: VectorClock) -> None:
        self.clock = self.order.joined(self.clock, *clocks)
