"""Happens-before among commands, as the program gives them. It does not depend on when they really run.

Commands that follow one another form a *line*: a stream, or a chain of a graph's nodes. Each command takes a *turn*,
with a serial number. A *clock* has, for each line, the last serial number that comes before.
"""

import itertools
from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from warplens.dropin.watching.stacks import Stack

Clock = Mapping[Hashable, int]


class Gate:
    """A wait for a word in memory or for another process. Whatever had run when it opened may be what opened it."""

    opened_at = 0


@dataclass(eq=False)
class Turn:
    """`where` names the stream or the graph. `ran_at` is a serial number too, taken when the command has run."""

    line: Hashable
    serial: int
    clock: Clock
    where: str
    stack: Stack
    ran_at: int = 0

    def is_before(self, clock: Clock) -> bool:
        if self.serial <= clock.get(self.line, 0):
            return True
        return any(isinstance(line, Gate) and 0 < self.ran_at < line.opened_at for line in clock)


class Order:
    """Clocks leave out what is `settled`: nothing that is still remembered has such a serial number."""

    def __init__(self) -> None:
        self.serials = itertools.count(1)
        self.settled = 0
        self.host: Clock = {}

    def joined(self, *clocks: Clock) -> Clock:
        result: dict[Hashable, int] = {}
        for clock in clocks:
            for line, serial in clock.items():
                last = line.opened_at or self.settled + 1 if isinstance(line, Gate) else serial
                if last > self.settled and serial > result.get(line, 0):
                    result[line] = serial
        return result


@dataclass
class Cursor:
    """Where the next command of a line will be. While it has a `held` turn, all commands share that."""

    order: Order
    line: Hashable
    clock: Clock
    where: str
    stack: Stack
    held: Turn | None = None

    def take_turn(self) -> Turn:
        if self.held:
            return self.held
        serial = next(self.order.serials)
        self.clock = {**self.clock, self.line: serial}
        return Turn(self.line, serial, self.clock, self.where, self.stack)

    def follow(self, *clocks: Clock) -> None:
        self.clock = self.order.joined(self.clock, *clocks)
