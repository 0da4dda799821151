"""Compare the kernels of two builds."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from warplens.api.kernel import Kernel
from warplens.checks.finding import Finding

METRICS = ("registers", "shared", "stack", "spills", "occupancy", "instructions", "findings", "cycles")


@dataclass(frozen=True)
class Summary:
    """One kernel in one build. `metrics` omits what the input does not say, and its `occupancy` is warps per SM."""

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

    def is_exceeded(self, old: int, worse_by: int) -> bool:
        return worse_by > (self.amount * old / 100 if self.is_percent else self.amount)


def _kinds(side: Summary | None) -> Counter[str]:
    return Counter(finding.kind for finding in side.findings) if side else Counter()


@dataclass(frozen=True)
class Change:
    """One kernel in both builds. `old` is None if the kernel was added, and `new` is None if it was removed."""

    old: Summary | None
    new: Summary | None

    @property
    def name(self) -> str:
        return next(side.name for side in (self.new, self.old) if side)

    @property
    def metrics(self) -> dict[str, tuple[int, int]]:
        """The old and new values of each metric that both builds have and that differs."""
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
        """All findings of each kind whose count has risen. Single findings can't be matched, since addresses move."""
        before, after = _kinds(self.old), _kinds(self.new)
        return [f for f in self.new.findings if after[f.kind] > before[f.kind]] if self.new else []

    @property
    def status(self) -> str:
        if not (self.old and self.new):
            return "added" if self.new else "removed"
        return "changed" if self.metrics or self.mix or self.new_findings else "same"

    def exceeded(self, limits: Mapping[str, Limit]) -> list[str]:
        """The metrics that got worse by more than their limits."""
        worse = {key: (old, old - new if key == "occupancy" else new - old) for key, (old, new) in self.metrics.items()}
        worse["findings"] = _kinds(self.old).total(), (_kinds(self.new) - _kinds(self.old)).total()
        return [key for key, limit in limits.items() if key in worse and limit.is_exceeded(*worse[key])]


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
    """Summarize kernels, keyed by their signatures."""
    found = {}
    for kernel in kernels:
        found[kernel.signature] = _summary(kernel, block)
        kernel.internal.forget_analyses()
    return found


def of_launches(launches: Iterable[tuple[Kernel, dict[str, Any]]]) -> dict[str, Summary]:
    """Summarize launched kernels by signature. Each has the cycles of all its launches, and its first's occupancy."""
    found: dict[str, Summary] = {}
    for kernel, keywords in launches:
        if kernel.signature not in found:
            found[kernel.signature] = _summary(kernel, keywords["block"], keywords["shared_mem"])
        metrics = found[kernel.signature].metrics
        timing = kernel.time(**keywords, sample=True, output=lambda text: None)
        metrics["cycles"] = metrics.get("cycles", 0) + timing.cycles
    return found


def compare(old: Mapping[str, Summary], new: Mapping[str, Summary]) -> list[Change]:
    """Pair kernels by signature. The rest are paired by name if that is unique, since parameters may have changed."""
    changes = [Change(old[signature], summary) for signature, summary in new.items() if signature in old]
    removed = [summary for signature, summary in old.items() if signature not in new]
    added = [summary for signature, summary in new.items() if signature not in old]
    removed_names, added_names = (Counter(summary.name for summary in side) for side in (removed, added))
    altered = {each.name: each for each in removed if removed_names[each.name] == added_names[each.name] == 1}
    changes += [Change(altered.get(summary.name), summary) for summary in added]
    return changes + [Change(summary, None) for summary in removed if summary.name not in altered]
