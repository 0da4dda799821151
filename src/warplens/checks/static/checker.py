"""Run all the static checks on one kernel."""

from collections.abc import Iterator

from warplens import collector
from warplens.analysis.facts import Facts
from warplens.checks.finding import Finding
from warplens.checks.static import carries, encodings, hazards, reuse
from warplens.checks.static.hazards import Problem
from warplens.program.instruction import Instruction
from warplens.program.module import KernelInfo
from warplens.program.source import Frames, own_line


def _comes_from(frames: Frames, instruction: Instruction) -> bool:
    """Whether an instruction's innermost source line is the innermost of `frames`."""
    return bool(frames and instruction.frames) and str(frames[0]) == str(instruction.frames[0])


@collector.paused()
def check(kernel: KernelInfo, name: str, facts: Facts) -> list[Finding]:
    """Return a kernel's static findings, ordered by address."""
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
    findings += (_placed(problem, name, facts) for problem in _lost_only_in_ptx(kernel, facts, lost))
    return sorted(findings, key=lambda finding: (finding.address, finding.kind))


def _lost_only_in_ptx(kernel: KernelInfo, facts: Facts, in_sass: list[Problem]) -> Iterator[carries.PtxProblem]:
    """Yield the carry problems of the kernel's PTX that the check of its machine code has not reported already."""
    if not kernel.ptx:
        return
    moved = list(carries.moved_in_ptx(kernel.ptx, kernel.name))
    yield from moved or carries.changed_in_ptx(kernel.ptx, kernel.name, kernel.read_volatile_ptx)
    in_ptx = list(carries.lost_in_ptx(kernel.ptx, kernel.name))
    if len(in_ptx) > len(in_sass):
        known = [facts.code.instructions[problem.instruction] for problem in in_sass]
        yield from (each for each in in_ptx if not any(_comes_from(each.frames, other) for other in known))


def _placed(problem: carries.PtxProblem, name: str, facts: Facts) -> Finding:
    """Attach a PTX problem to an instruction from its source line, preferably one that reads a carry."""
    instructions = facts.code.instructions
    nearby = [index for index, instruction in enumerate(instructions) if _comes_from(problem.frames, instruction)]

    def fitness(index: int) -> tuple[bool, bool]:
        is_same_call = list(map(str, instructions[index].frames)) == list(map(str, problem.frames))
        return is_same_call, index in facts.semantics and bool(facts.semantics[index].carries_in)

    at_fault = instructions[max(nearby, key=fitness, default=0)]
    frames = problem.frames
    return Finding("lost-carry", name, at_fault.address, *problem[:2], own_line(frames), frames=frames)
