"""The end of a chain of commands, at which each new command gets its place in the happens-before order."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from enum import Enum, auto

from warplens.dropin.checking.accesses import CommandAccesses
from warplens.dropin.checking.dependent_launches import KernelRun, Primary
from warplens.dropin.checking.order import HappensBefore, Timestamp, VectorClock
from warplens.dropin.checking.stacks import HostStack

AccessListener = Callable[[CommandAccesses], None]


class Dependency(Enum):
    """When a command may start, relative to a kernel that it depends on."""

    AFTER_END = auto()
    AFTER_START = auto()
    # With these two, the command is a kernel that can wait for the other's end by itself.
    PROGRAMMATIC = auto()
    PROGRAMMATIC_AFTER_START = auto()


@dataclass
class ChainCursor:
    """Where the next command of a chain goes."""

    order: HappensBefore
    chain: Hashable
    clock: VectorClock
    where: str
    stack: HostStack
    shared_timestamp: Timestamp | None = None
    """If this is set, all commands get it in place of timestamps of their own."""
    listener: AccessListener | None = None
    """A function that is given the accesses of the commands that are placed here, once they have run."""
    previous_kernel: KernelRun | None = None
    """The kernel just before this place in its stream, if nothing else has come between."""
    kernel: KernelRun | None = None
    """The kernel that has been placed here."""
    primaries: tuple[Primary, ...] = ()
    """The kernels that the next command may overlap, if it is a kernel too."""

    def next_timestamp(self) -> Timestamp:
        self.primaries = ()
        if self.shared_timestamp:
            return self.shared_timestamp
        serial = next(self.order.serials)
        self.clock = {**self.clock, self.chain: serial}
        return Timestamp(self.chain, serial, self.clock, self.where, self.stack)

    def next_kernel(self, overlaps_previous: bool) -> KernelRun:
        """Place a kernel, which `overlaps_previous` if it has the attribute for programmatic stream serialization."""
        primaries = [*self.primaries]
        if overlaps_previous and self.previous_kernel:
            primaries.append(Primary(self.previous_kernel))
        running = [each for each in primaries if not self.order.is_known_to_host(each.kernel.timestamp)]
        started_after = self.clock
        self.kernel = KernelRun(self.next_timestamp(), started_after, running)
        return self.kernel

    def join(self, *clocks: VectorClock) -> None:
        """Make the next command happen after everything in these clocks."""
        self.clock = self.order.joined(self.clock, *clocks)
        self.primaries = tuple(each for each in self.primaries if not any(map(each.kernel.timestamp.is_before, clocks)))

    def depend_on(self, clock: VectorClock, kernel: KernelRun | None, dependency: Dependency) -> None:
        """Make the next command depend on the point that has `clock`, where `kernel` was the last command."""
        self.join(kernel.started_after if kernel and dependency is Dependency.AFTER_START else clock)
        if kernel and dependency in (Dependency.PROGRAMMATIC, Dependency.PROGRAMMATIC_AFTER_START):
            self.primaries += (Primary(kernel, from_start=dependency is Dependency.PROGRAMMATIC_AFTER_START),)
