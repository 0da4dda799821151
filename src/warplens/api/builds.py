"""What changed in each kernel between two builds."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from warplens.api.kernel import Kernel
from warplens.checks.finding import Finding

METRICS = ("registers", "shared", "stack", "spills", "occupancy", "instructions", "findings", "cycles")


@dataclass(frozen=True)
class Summary:
    """`metrics` lacks what the input does not say. `occupancy` is the warps that an SM holds."""

    name: str
    arch: str
    metrics: dict[str, int]
    mix: dict[str, int]
    findings: tuple[Finding, ...]
    is_fully_checked: bool


class Limit(NamedTuple):
    """By how much a metric may get worse."""

    amount: float
    is_percent: bool

    def is_passed(self, old: int, worse_by: int) -> bool:
        return worse_by > (self.amount * old / 100 if self.is_percent else self.amount)


def _kinds(side: Summary | None) -> Counter[str]:
    return Counter(finding.kind for finding in side.findings) if side else Counter()


@dataclass(frozen=True)
class Change:
    """A kernel that was added has no `old`, and one that was removed no `new`."""

    old: Summary | None
    new: Summary | None

    @property
    def name(self) -> str:
        return next(side.name for side in (self.new, self.old) if side)

    @property
    def metrics(self) -> dict[str, tuple[int, int]]:
        """Those that both sides have, and that differ."""
        old, new = (side.metrics if side else {} for side in (self.old, self.new))
        return {key: (old[key], new[key]) for key in METRICS if key in old and key in new and old[key] != new[key]}

    @property
    def mix(self) -> dict[str, int]:
        """How many more of each opcode there are, the largest changes first."""
        if not (self.old and self.new):
            return {}
        more = Counter(self.new.mix)
        more.subtract(self.old.mix)
        return dict(sorted(((name, n) for name, n in more.items() if n), key=lambda item: (-abs(item[1]), item[0])))

    @property
    def new_findings(self) -> list[Finding]:
        """All of each kind that has more than before. Addresses and lines move, so single ones can't be matched."""
        before, after = _kinds(self.old), _kinds(self.new)
        return [f for f in self.new.findings if after[f.kind] > before[f.kind]] if self.new else []

    @property
    def status(self) -> str:
        if not (self.old and self.new):
            return "added" if self.new else "removed"
        return "changed" if self.metrics or self.mix or self.new_findings else "same"

    def past(self, limits: Mapping[str, Limit]) -> list[str]:
        """The metrics that got worse by more than their limits."""
        worse = {key: (old, old - new if key == "occupancy" else new - old) for key, (old, new) in self.metrics.items()}
        worse["findings"] = _kinds(self.old).total(), (_kinds(self.new) - _kinds(self.old)).total()
        return [key for key, limit in limits.items() if key in worse and limit.is_passed(*worse[key])]


def _summary(kernel: Kernel, block: Any, shared_mem: int = 0) -> Summary:
    analysis = kernel.internal.analysis(block, shared_mem)
    mix = Counter(analysis.facts.code.instructions[index].form.opcode for index in analysis.reached)
    findings = kernel.check()
    metrics = {
        "registers": kernel.registers,
        "shared": kernel.shared_bytes,
        "stack": kernel.stack_bytes,
        "spills": len(analysis.spills.stores) + len(analysis.spills.loads),
        "occupancy": analysis.occupancy.warps,
        "instructions": mix.total(),
        "findings": len(findings),
    }
    known = {key: value for key, value in metrics.items() if value is not None}
    is_complete = analysis.facts.coverage.is_complete
    return Summary(kernel.short_name, kernel.arch, known, dict(mix), tuple(findings), is_complete)


def of_kernels(kernels: Iterable[Kernel], block: Any) -> dict[str, Summary]:
    """By signature."""
    found = {}
    for kernel in kernels:
        found[kernel.signature] = _summary(kernel, block)
        kernel.internal.forget_analyses()
    return found


def of_launches(launches: Iterable[tuple[Kernel, dict[str, Any]]]) -> dict[str, Summary]:
    """By signature. A kernel has the cycles of all its launches, and the occupancy of its first."""
    found: dict[str, Summary] = {}
    for kernel, keywords in launches:
        if kernel.signature not in found:
            found[kernel.signature] = _summary(kernel, keywords["block"], keywords["shared_mem"])
        metrics = found[kernel.signature].metrics
        timing = kernel.time(**keywords, sample=True, output=lambda text: None)
        metrics["cycles"] = metrics.get("cycles", 0) + timing.cycles
    return found


def compare(old: Mapping[str, Summary], new: Mapping[str, Summary]) -> list[Change]:
    """A kernel whose parameters changed is still the same one, if no other that is left over has its name."""
    changes = [Change(old[signature], summary) for signature, summary in new.items() if signature in old]
    gone = [summary for signature, summary in old.items() if signature not in new]
    come = [summary for signature, summary in new.items() if signature not in old]
    gone_names, come_names = (Counter(summary.name for summary in side) for side in (gone, come))
    altered = {each.name: each for each in gone if gone_names[each.name] == come_names[each.name] == 1}
    changes += [Change(altered.get(summary.name), summary) for summary in come]
    return changes + [Change(summary, None) for summary in gone if summary.name not in altered]
