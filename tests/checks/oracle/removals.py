"""Remove each barrier, fence and wait that some saved launches execute, in turn, and count what the checker finds.

Whether one is *needed* is decided without the checker: without it, the launch faults, hangs or gives another result
under some seeded schedule, or else the oracle finds a pair of instructions that it does not find in the whole kernel. A
removal is *found* if one watched run gives a finding that the whole kernel lacks. The exit status is 1 if the two
verdicts ever differ.
"""

import argparse
import dataclasses
import hashlib
import os
import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import warplens
from oracle.races import Oracle
from oracle.recording import Step, record
from oracle.sites import Sites
from warplens.api import capture
from warplens.api.loaded import LoadedKernel
from warplens.launch.request import Request
from warplens.launch.run import Run

SCHEDULES = range(1, 9)
_MOST_SLOWDOWN = 200  # A run that takes this many times the whole kernel's instructions counts as hung.
_NO_EVIDENCE = ("budget", "missing-wait", "short-stall")  # A `NOP` has other latencies than what it replaces.
_KINDS = {
    "BAR.SYNC": "block barrier",
    "WARPGROUP.WAIT": "block barrier",
    "UCGABAR_WAIT": "cluster barrier",
    "MEMBAR": "fence",
    "CCTL.IVALL": "acquire",
    "FENCE.VIEW": "proxy fence",
    "WARPGROUP.ARRIVE": "wgmma fence",
    "WARPGROUP.DEPBAR": "wgmma wait",
    "SYNCS.PHASECHK": "mbarrier wait",
}


class Removal(NamedTuple):
    """What became of one instruction's removal. `evidence` says why it is needed, and is empty if it is not."""

    address: int
    kind: str
    evidence: str
    is_found: bool

    @property
    def verdict(self):
        if self.evidence:
            return "found" if self.is_found else "missed"
        return "found, but not needed" if self.is_found else "not needed"


def _kind_of(site, copy_waits):
    """Return the kind of synchronization that an instruction is, or None."""
    if site.opcode == "DEPBAR" and site.address in copy_waits:
        return "copy wait"
    if site.opcode == "WARPSYNC" and not site.only_gathers_lanes or site.opcode == "NOP" and site.instruction.members:
        return "warp barrier"
    name = ".".join((site.opcode, *site.modifiers))
    return next((kind for start, kind in _KINDS.items() if name.startswith(start)), None)


def without(kernel, site):
    """Return a kernel with a `NOP` at a site. A test of an mbarrier becomes one that always succeeds."""
    info = kernel.internal.info
    text = f"PLOP3.LUT {site.operands[0]}, PT, PT, PT, PT, 0x80, 0x0" if site.opcode == "SYNCS" else "NOP"
    form = warplens.loads(f"{text}\nEXIT", str(info.arch)).values()[0].internal.info.code.instructions[0].form
    instructions = list(info.code.instructions)
    old = instructions[site.index]
    form = form._replace(guard=old.form.guard)
    instructions[site.index] = dataclasses.replace(old, text=text, form=form, targets=(), members=None, encoding=None)
    code = dataclasses.replace(info.code, instructions=tuple(instructions))
    return warplens.Kernel(LoadedKernel(dataclasses.replace(info, read_code=lambda: code), kernel.internal._module))


class _NewPair(Exception):
    """The oracle has found a pair that the whole kernel lacks."""


class _HastyOracle(Oracle):
    """Stops at the first pair that is not among those `known`."""

    def __init__(self, kernel, request, known):
        self._known = known
        super().__init__(kernel, request)

    def _report(self, rule, one, other):
        super()._report(rule, one, other)
        if not self.pairs <= self._known:
            raise _NewPair


class Experiment:
    """One launch, which is run many times from the same memory. `memory` lists the arrays that it can change."""

    def __init__(self, kernel, request, memory):
        self._kernel = kernel
        self._request = dataclasses.replace(request, threads=1, output=len)
        self._memory = [(array, array.copy()) for array in memory]
        launch = kernel.internal.launch(self._fresh())
        recording = record(launch)
        self._request = dataclasses.replace(self._request, max_instructions=_MOST_SLOWDOWN * recording.instructions)
        sites = Sites(kernel, launch)
        executed = sorted({each.address for each in recording.events if isinstance(each, Step) and each.executing})
        kinds = ((sites[each], _kind_of(sites[each], recording.copy_waits)) for each in executed)
        self._kinds = {site: kind for site, kind in kinds if kind and site.index is not None}
        self.findings = self._findings(kernel)
        """The kind and the instructions of each finding in the whole kernel."""
        self.pairs = Oracle(kernel, self._fresh()).pairs
        """The oracle's pairs in the whole kernel."""
        self._results = set(self._run_schedules(kernel))

    def removals(self):
        for site, kind in self._kinds.items():
            mutant = without(self._kernel, site)
            yield Removal(site.address, kind, self._evidence(mutant), bool(self._findings(mutant) - self.findings))

    def _fresh(self, schedule=None):
        """Put the memory back as it was, and return the request."""
        for array, original in self._memory:
            array[...] = original
        return dataclasses.replace(self._request, schedule=schedule)

    def _findings(self, kernel):
        found = kernel.internal.watch(self._fresh()).findings
        return {(each.kind, each.address, each.related) for each in found if each.kind not in _NO_EVIDENCE}

    def _run_schedules(self, kernel):
        """Yield a digest of the memory that each schedule leaves, or None for a fault."""
        for schedule in SCHEDULES:
            try:
                Run(kernel.internal.launch(self._fresh(schedule))).finish()
            except warplens.KernelFault:
                yield None
            else:
                yield hashlib.sha256(b"".join(array.tobytes() for array, _ in self._memory)).digest()

    def _evidence(self, mutant):
        """Say what shows that a mutant is wrong. Results count only if the whole kernel's never vary."""
        for result in self._run_schedules(mutant):
            if result not in self._results and (result is None or len(self._results) == 1):
                return "result" if result else "fault"
        try:
            _HastyOracle(mutant, self._fresh(), self.pairs)
        except _NewPair:
            return "oracle"
        except warplens.KernelFault:
            return "fault"
        return ""


def main():
    parser = argparse.ArgumentParser("python -m oracle.removals", description=__doc__)
    parser.add_argument("launches", nargs="+", type=Path)
    os.environ.setdefault("WARPLENS_TUNING", "interpreted")  # No mutant runs long enough to be worth compiling.
    counts = Counter()
    for path in parser.parse_args().launches:
        saved = capture.read(str(path))
        memory = [buffer.bytes for buffer in saved.buffers if not buffer.is_read_only]
        memory += saved.kernel.internal.program.memory.windows.values()
        experiment = Experiment(saved.kernel, Request(**saved.keywords), memory)
        print(f"{path.name}: {len(experiment.findings)} findings and {len(experiment.pairs)} pairs when whole")
        for each in experiment.removals():
            print(
                f"  {each.address:#x} {each.kind}: {each.verdict} {each.evidence and f'({each.evidence})'}", flush=True
            )
            counts[each.kind, each.verdict] += 1
    for (kind, verdict), count in sorted(counts.items()):
        print(f"{count:5} {kind}: {verdict}")
    return any(verdict not in ("found", "not needed") for _, verdict in counts)


if __name__ == "__main__":
    sys.exit(main())
