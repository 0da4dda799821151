"""Run all the static checks on one kernel."""

from collections.abc import Iterator
from pathlib import PurePath

from warplens.analysis.facts import Facts
from warplens.checks.finding import Finding
from warplens.checks.static import carries, encodings, hazards
from warplens.checks.static.hazards import Problem
from warplens.program.instruction import SourceLine
from warplens.program.module import KernelInfo


def _same_line(a: SourceLine | None, b: SourceLine | None) -> bool:
    return a is not None and b is not None and (PurePath(a.file).name, a.line) == (PurePath(b.file).name, b.line)


def check(kernel: KernelInfo, name: str, facts: Facts) -> list[Finding]:
    instructions = facts.code.instructions
    lost = list(carries.lost_in_sass(facts))
    problems = [
        *encodings.impossible(kernel, facts),
        *hazards.missing_waits(facts),
        *hazards.short_stalls(facts),
        *lost,
    ]
    findings = []
    for kind, index, message, remedy, others in problems:
        at_fault = instructions[index]
        related = tuple(instructions[other].address for other in others)
        findings.append(Finding(kind, name, at_fault.address, message, remedy, at_fault.source, related))
    findings += _lost_only_in_ptx(kernel, name, facts, lost)
    return sorted(findings, key=lambda finding: (finding.address, finding.kind))


def _lost_only_in_ptx(kernel: KernelInfo, name: str, facts: Facts, in_sass: list[Problem]) -> Iterator[Finding]:
    """Each is placed at an instruction from its source line, and if it can at one that takes a carry."""
    instructions = facts.code.instructions
    in_ptx = list(carries.lost_in_ptx(kernel.ptx, kernel.name)) if kernel.ptx else []
    if len(in_ptx) <= len(in_sass):
        return
    for text, source in in_ptx:
        if any(_same_line(source, instructions[problem.instruction].source) for problem in in_sass):
            continue
        nearby = [index for index, instruction in enumerate(instructions) if _same_line(source, instruction.source)]
        index = max(nearby, key=lambda i: i in facts.semantics and bool(facts.semantics[i].carries_in), default=0)
        message = f"in the PTX, `{text}` takes a carry that some path never set"
        yield Finding("lost-carry", name, instructions[index].address, message, carries.REMEDY, source)
