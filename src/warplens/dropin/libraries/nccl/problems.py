"""What can go wrong between ranks, and how it is reported."""

from warplens.dropin.abi import C
from warplens.dropin.checking.reports import report_host_finding
from warplens.dropin.checking.stacks import HostStack
from warplens.dropin.session import say, settings


class Problem(Exception):
    """A reason why a call can never finish. `kind` is that of its finding, and `status` is NCCL's."""

    kind = "deadlock"
    status = C.ncclInvalidUsage
    remedy = "have all ranks make their calls in one order, and put sends and receives that must overlap in one group"

    def __init__(self, message: str, function: str, stack: HostStack, is_recovery: bool = False) -> None:
        super().__init__(message)
        self.is_recovery = is_recovery
        """Whether another rank is handling an error, so that this is no fault if the program aborts here too."""
        self._function = function
        self._stack = stack

    def report(self) -> None:
        """Report a finding under `--check`, and otherwise print the message."""
        if settings().check:
            report_host_finding(self.kind, self._function, str(self), self.remedy, {"it is from": self._stack})
        else:
            say(f"{self.kind}: {self}")


class Mismatch(Problem):
    kind = "rank-mismatch"
    remedy = "make the same calls in the same order on every rank, with the same count, type, reduction and root"


class PeerGone(Problem):
    status = C.ncclRemoteError
    remedy = "have every rank make this call, and wait for its work before it ends; look for an earlier error there"
