"""Word the findings about a program's calls, and pass every unsuppressed finding on to the session."""

import functools
import zlib
from collections.abc import Iterable, Mapping

from warplens.checks.finding import Finding
from warplens.checks.suppression import HIDDEN_FAULT, Suppressions
from warplens.dropin import session
from warplens.dropin.abi import DESCRIPTIONS
from warplens.dropin.checking.stacks import HostStack
from warplens.dropin.logged_findings import log_entry
from warplens.dropin.session import settings
from warplens.dropin.status import Failure, Status
from warplens.program.names import shortened
from warplens.views.sources import Sources
from warplens.views.terminal import wrapped


def is_suppressed(finding: Finding, sources: Sources | None = None) -> bool:
    """Whether a `--suppress` rule or a comment in the source covers the finding."""
    rules = Suppressions(settings().suppress)
    remaining = rules.remaining([finding], (sources or Sources({})).text)
    for pattern in rules.used:
        _log_use(pattern)
    if rules.has_hidden_fault:
        session.blind_spot(HIDDEN_FAULT)
    return not remaining


@functools.cache
def _log_use(pattern: str) -> None:
    """Log that a rule was used. Only the summary can tell which rules no process has used."""
    session.report(used_rule=pattern)


def announce(finding: Finding, lines: Iterable[str], sources: Sources | None = None) -> bool:
    """Log a finding with its rendered `lines` and return True, unless it is suppressed."""
    if is_suppressed(finding, sources):
        return False
    session.announce(log_entry(finding, lines))
    return True


def report_host_finding(kind: str, name: str, message: str, remedy: str, stacks: Mapping[str, HostStack]) -> bool:
    """Report a finding that belongs to the host's calls and not to an instruction, as `announce` does.

    `stacks` maps a heading to each stack that is shown. Findings with the same stacks count as one.
    """
    frames = [frame for stack in stacks.values() for frame in stack.frames()]
    places = tuple(frame.source for frame in frames if frame.source)
    finding = Finding(kind, name, zlib.crc32(repr(frames).encode()), message, remedy, host_calls=places)
    return announce(finding, host_lines(finding, stacks))


def host_lines(finding: Finding, stacks: Mapping[str, HostStack]) -> list[str]:
    """Render a finding as its message, its stacks and its remedy."""
    rows = [line.plain for line in wrapped(finding.message, f"{finding.kind}: ")]
    rows += (row for heading, stack in stacks.items() for row in stack_lines(heading, stack))
    return [*rows, *(line.plain for line in wrapped(finding.remedy, "  help: ") if finding.remedy)]


def stack_lines(heading: str, stack: HostStack) -> list[str]:
    """Render a stack under a heading, and tell the session if the program has no line information."""
    if stack.lacks_own_lines():
        session.blind_spot("the host's stacks have no lines: build with -g")
    return stack.lines(heading)


def invalid_access(
    place: str, message: str, status: Status = Status.INVALID_VALUE, stack: HostStack | None = None
) -> Failure:
    """Return the failure for an access or a free that misses its allocation.

    Under `--check` this also reports a finding, which takes the place of the failure's message.
    """
    if not settings().check:
        return Failure(status, message)
    stack = stack or HostStack.current()
    finding = Finding("out-of-bounds", message, 0, f"in {place}, {message}", host_calls=stack.source_lines())
    announce(finding, [f"{finding.kind}: {finding.message}", *stack_lines("it is from", stack)])
    return Failure(status)


def refused_launch(kernel: str, failure: Failure) -> Failure:
    """Return the failure for a launch that a GPU would refuse.

    Under `--check` this also reports a finding, because many programs never ask whether a launch was accepted.
    """
    if not settings().check:
        return failure
    cause = str(failure) or DESCRIPTIONS[str(int(failure.status))]
    stack = HostStack.current()
    message = f"{shortened(kernel)} never ran: {cause}"
    finding = Finding("refused-launch", kernel, 0, message, host_calls=stack.source_lines())
    announce(finding, [f"{finding.kind}: {message}", *stack_lines("it is from", stack)])
    return Failure(failure.status)
