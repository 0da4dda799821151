"""What `--check` finds in a program's calls, and how any finding reaches the session."""

from collections.abc import Iterable

from warplens.checks import suppression
from warplens.checks.finding import Finding
from warplens.dropin import session
from warplens.dropin.abi import DESCRIPTIONS
from warplens.dropin.model.status import Failure, Status
from warplens.dropin.session import settings
from warplens.program.names import shortened
from warplens.views.sources import Sources


def announce(finding: Finding, lines: Iterable[str], sources: Sources | None = None) -> None:
    rules = suppression.parse(settings().suppress)
    if suppression.remaining([finding], rules, (sources or Sources({})).text):
        session.announce(finding.kind, finding.kernel, finding.address, "\n".join(lines))


def misuse(place: str, message: str, status: Status = Status.INVALID_VALUE) -> Failure:
    """For an access or a free that misses its allocation."""
    if not settings().check:
        return Failure(status, message)
    announce(Finding("out-of-bounds", message, 0, message), [f"out-of-bounds: in {place}, {message}"])
    return Failure(status)


def refused_launch(kernel: str, failure: Failure) -> Failure:
    """Many programs never ask whether a launch was accepted, so one that was not is a finding."""
    if not settings().check:
        return failure
    cause = str(failure) or DESCRIPTIONS[str(int(failure.status))]
    announce(Finding("refused-launch", kernel, 0, cause), [f"refused-launch: {shortened(kernel)} never ran: {cause}"])
    return Failure(failure.status)
