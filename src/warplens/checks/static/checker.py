"""Run all the static checks on one kernel."""

from pathlib import PurePath

from warplens.analysis.facts import Facts
from warplens.checks.finding import Finding
from warplens.checks.static import carries, encodings, hazards
from warplens.program.instruction import SourceLine
from warplens.program.module import KernelInfo


def _same_line(a: SourceLine | None, b: SourceLine | None) -> bool:
    return a is not None and b is not None and (PurePath(a.file).name, a.line) == (PurePath(b.file).name, b.line)


def check(kernel: KernelInfo, name: str, facts: Facts) -> list[Finding]:
    instructions = facts.code.instructions
    lost = list(carries.lost_in_sass(facts))
    problems = [*encodings.impossible(kernel, facts), *hazards.missing_waits(facts), *hazards.short_stalls(facts)]
    findings = [
        Finding(
            kind,
            name,
            instructions[i].address,
            message,
            remedy,
            instructions[i].source,
            tuple(instructions[j].address for j in related),
        )
        for kind, i, message, remedy, related in (*problems, *lost)
    ]
    in_ptx = list(carries.lost_in_ptx(kernel.ptx, kernel.name)) if kernel.ptx else []
    if len(in_ptx) > len(lost):
        for text, source in in_ptx:
            if not any(_same_line(source, instructions[problem.instruction].source) for problem in lost):
                nearby = [
                    index for index, instruction in enumerate(instructions) if _same_line(source, instruction.source)
                ]
                index = max(
                    nearby, key=lambda i: i in facts.semantics and bool(facts.semantics[i].carries_in), default=0
                )
                message = f"in the PTX, `{text}` takes a carry that some path never set"
                findings.append(
                    Finding("lost-carry", name, instructions[index].address, message, carries.REMEDY, source)
                )
    return sorted(findings, key=lambda finding: (finding.address, finding.kind))
