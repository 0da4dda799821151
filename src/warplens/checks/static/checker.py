"""Run all the static checks on one kernel."""

from collections.abc import Iterator

from warplens.analysis.facts import Facts
from warplens.checks.finding import Finding
from warplens.checks.static import carries, encodings, hazards, reuse
from warplens.checks.static.hazards import Problem
from warplens.program.instruction import Instruction
from warplens.program.module import KernelInfo
from warplens.program.source import SourceLine, own_line


def _comes_from(line: SourceLine | None, instruction: Instruction) -> bool:
    """The PTX has the innermost line."""
    return line is not None and [str(line)] == [str(frame) for frame in instruction.frames[:1]]


def check(kernel: KernelInfo, name: str, facts: Facts) -> list[Finding]:
    instructions = facts.code.instructions
    lost = list(carries.lost_in_sass(facts))
    problems = [
        *encodings.impossible(kernel, facts),
        *hazards.missing_waits(facts),
        *hazards.short_stalls(facts),
        *reuse.stale_operands(facts),
        *lost,
    ]
    findings = []
    for kind, index, message, remedy, others in problems:
        at_fault = instructions[index]
        related = tuple(instructions[other].address for other in others)
        findings.append(
            Finding(kind, name, at_fault.address, message, remedy, at_fault.source, related, frames=at_fault.frames)
        )
    findings += _lost_only_in_ptx(kernel, name, facts, lost)
    return sorted(findings, key=lambda finding: (finding.address, finding.kind))


def _lost_only_in_ptx(kernel: KernelInfo, name: str, facts: Facts, in_sass: list[Problem]) -> Iterator[Finding]:
    """Each is placed at an instruction from its source line, and if it can at one that takes a carry."""
    instructions = facts.code.instructions
    in_ptx = list(carries.lost_in_ptx(kernel.ptx, kernel.name)) if kernel.ptx else []
    if len(in_ptx) <= len(in_sass):
        return
    for text, source in in_ptx:
        if any(_comes_from(source, instructions[problem.instruction]) for problem in in_sass):
            continue
        nearby = [index for index, instruction in enumerate(instructions) if _comes_from(source, instruction)]
        index = max(nearby, key=lambda i: i in facts.semantics and bool(facts.semantics[i].carries_in), default=0)
        message = f"in the PTX, `{text}` takes a carry that some path never set"
        frames = instructions[index].frames if nearby else (source,) if source else ()
        address = instructions[index].address
        yield Finding("lost-carry", name, address, message, carries.REMEDY, own_line(frames), frames=frames)
