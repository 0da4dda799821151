"""What `--check` finds in a program's calls, and how any finding reaches the session."""

import zlib
from collections.abc import Iterable, Mapping

from warplens.checks import suppression
from warplens.checks.finding import Finding
from warplens.dropin import session
from warplens.dropin.abi import DESCRIPTIONS
from warplens.dropin.checking.stacks import HostStack
from warplens.dropin.session import settings
from warplens.dropin.status import Failure, Status
from warplens.program.names import shortened
from warplens.views.sources import Sources
from warplens.views.terminal import wrapped


def is_suppressed(finding: Finding, sources: Sources | None = None) -> bool:
    rules = suppression.parse(settings().suppress)
    return not suppression.remaining([finding], rules, (sources or Sources({})).text)


def announce(finding: Finding, lines: Iterable[str], sources: Sources | None = None) -> None:
    if not is_suppressed(finding, sources):
        session.announce(finding.kind, finding.kernel, finding.address, "\n".join(lines))


def report_host_finding(kind: str, name: str, message: str, remedy: str, stacks: Mapping[str, HostStack]) -> None:
    """A finding that belongs to calls, and not to an instruction. Those from the same places are one."""
    frames = [frame for stack in stacks.values() for frame in stack.frames()]
    places = tuple(frame.source for frame in frames if frame.source)
    finding = Finding(kind, name, zlib.crc32(repr(frames).encode()), message, remedy, frames=places)
    announce(finding, host_lines(finding, stacks))


def host_lines(finding: Finding, stacks: Mapping[str, HostStack]) -> list[str]:
    rows = [line.plain for line in wrapped(finding.message, f"{finding.kind}: ")]
    rows += (row for heading, stack in stacks.items() for row in stack_lines(heading, stack))
    return [*rows, *(line.plain for line in wrapped(finding.remedy, "  help: ") if finding.remedy)]


def stack_lines(heading: str, stack: HostStack) -> list[str]:
    if stack.addresses and not any(frame.source for frame in stack.frames()):
        session.blind_spot("the host's stacks have no lines: build with -g")
    return stack.lines(heading)


def invalid_access(
    place: str, message: str, status: Status = Status.INVALID_VALUE, stack: HostStack | None = None
) -> Failure:
    """For an access or a free that misses its allocation."""
    if not settings().check:
        return Failure(status, message)
    rows = [f"out-of-bounds: in {place}, {message}", *stack_lines("it is from", stack or HostStack.current())]
    announce(Finding("out-of-bounds", message, 0, message), rows)
    return Failure(status)


def refused_launch(kernel: str, failure: Failure) -> Failure:
    """Many programs never ask whether a launch was accepted, so one that was not is a finding."""
    if not settings().check:
        return failure
    cause = str(failure) or DESCRIPTIONS[str(int(failure.status))]
    rows = [f"refused-launch: {shortened(kernel)} never ran: {cause}", *stack_lines("it is from", HostStack.current())]
    announce(Finding("refused-launch", kernel, 0, cause), rows)
    return Failure(failure.status)
