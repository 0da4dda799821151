"""Run a launch under watch."""

from dataclasses import replace
from typing import NamedTuple

from warplens.analysis.facts import Facts
from warplens.checks.finding import Finding, from_fault
from warplens.checks.watching.findings import Findings
from warplens.checks.watching.instrument import Watching
from warplens.checks.watching.memory import Memory
from warplens.errors import KernelFault
from warplens.machine.launch import Launch, Program, Request
from warplens.machine.run import Run


class Outcome(NamedTuple):
    """`instructions` is None after a fault."""

    findings: list[Finding]
    instructions: int | None


class Watcher:
    """Keeps what one kernel's watched runs have in common."""

    def __init__(self, name: str, program: Program, facts: Facts, static: list[Finding]) -> None:
        self._name, self._program, self._facts, self._static = name, program, facts, static
        self._instruments: dict[tuple[bool, bool], Watching] = {}

    def run(self, request: Request, stale: bool = False) -> Outcome:
        key = (request.registers is not None, bool(stale))
        if key not in self._instruments:
            self._instruments[key] = Watching(self._program.kernel, self._facts, *key)
        launch = Launch(self._program, request, instrument := self._instruments[key])
        launch.trim_constant_banks()
        findings, run = Findings(self._name, launch, instrument, Memory(launch, instrument)), Run(launch)
        try:
            run.finish()
        except KernelFault as fault:
            last = from_fault(fault, self._name, launch)
            last = replace(last, message=last.message + findings.spinners(run)) if fault.kind == "deadlock" else last
            return Outcome([*findings.merged_with(self._static), last], None)
        return Outcome(findings.merged_with(self._static), run.retired)
