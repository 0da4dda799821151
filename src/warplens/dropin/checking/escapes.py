"""Find work that was meant for a graph, but went to a stream that was not being captured.

Such a command runs once, at once, and no launch of the graph repeats it. CUDA allows that, and a program may do it on
purpose, so it is a finding only where the graph's data depends on it.
"""

from collections.abc import Sequence

from warplens.checks.footprint import Mark
from warplens.dropin.checking.accesses import ANY_READ, ANY_WRITE, CommandAccesses, overlap
from warplens.dropin.checking.allocations import TrackedAllocation
from warplens.dropin.checking.reports import report_host_finding
from warplens.dropin.checking.stacks import HostStack

_READS_OR_UPDATES = ANY_READ | Mark.STRONG_WRITE
_REMEDY = "submit it to the stream that is being captured; in PyTorch that is at::cuda::getCurrentCUDAStream()"


class EscapedCommand:
    """A command that a capturing thread submitted outside its capture, when the graph had `position` nodes."""

    def __init__(self, name: str, position: int, is_in_default_stream: bool) -> None:
        self._name = name
        self._position = position
        self._is_in_default_stream = is_in_default_stream
        self._stack = HostStack.current()
        self._command: CommandAccesses | None = None
        self._changed_input: TrackedAllocation | None = None
        self._is_stale = False
        """Whether the graph has been launched since an input of the command changed."""
        self._overwritten: set[TrackedAllocation] = set()

    def report(self, consequence: str) -> None:
        message = f"{self._name} went to another stream during a capture, so it is not in the graph; {consequence}"
        report_host_finding("escaped-launch", self._name, message, _REMEDY, {"it is from": self._stack})

    def record(self, command: CommandAccesses) -> None:
        """Take the escaped command's own accesses."""
        self._command = command

    def note_later(self, later: CommandAccesses) -> None:
        """Note whether a later command changes the inputs of the escaped one, or replaces or reads its results."""
        if not self._command or later is self._command or later.frees:
            return
        if self._is_stale and self._is_in_default_stream:
            self._check_staleness(later)
        self._overwritten.update(self._shared(ANY_WRITE, later, ANY_WRITE))
        self._changed_input = self._changed_input or next(iter(self._shared(ANY_READ, later, ANY_WRITE)), None)

    def check_node(self, position: int, node: CommandAccesses) -> None:
        """Report the command if a node of the graph, which has just run, shows that it belongs in the graph."""
        if node.frees:
            return
        self._is_stale = self._changed_input is not None
        updated = set(self._results_read_by(node)).intersection(self._shared(ANY_WRITE, node, ANY_WRITE))
        if position < self._position and (inputs := self._shared(ANY_READ, node, ANY_WRITE)):
            self.report(f"it read {inputs[0].name} only once, before {node} had written it")
        elif self._is_in_default_stream and updated:
            self.report(f"it set {updated.pop().name} only once, and {node} updates that in every launch")
        else:
            self._check_staleness(node)

    def _check_staleness(self, reader: CommandAccesses) -> None:
        if self._changed_input and (used := self._results_read_by(reader)):
            changed = self._changed_input.name
            self.report(f"{reader} reads its old result in {used[0].name}, though {changed} has changed")

    def _results_read_by(self, other: CommandAccesses) -> list[TrackedAllocation]:
        return [each for each in self._shared(ANY_WRITE, other, _READS_OR_UPDATES) if each not in self._overwritten]

    def _shared(self, own_marks: int, other: CommandAccesses, other_marks: int) -> list[TrackedAllocation]:
        """Return the allocations in which the two commands access some word, each with any of the given marks."""
        return [
            allocation
            for allocation, own in self._command or ()
            if any(overlap(own, own_marks, theirs, other_marks) for theirs in other.footprints_in(allocation))
        ]


def check_node(escaped: Sequence[EscapedCommand], position: int, node: CommandAccesses) -> None:
    for each in escaped:
        each.check_node(position, node)
