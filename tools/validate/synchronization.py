"""Remove each barrier, fence and wait of some saved launches in turn, and count how many the checker misses.

A removal is found if it gives a finding that the whole kernel lacks. It is missed if it is not found, yet changes the
result under one of a few schedules. The rest have no effect that either shows: most are redundant or never run.
"""

import collections
import dataclasses
import hashlib
import random
from pathlib import Path

import warplens
from tools import argument_parser
from warplens.api import capture

SCHEDULES = (None, 1, 2)
BUDGET = 50_000_000
REMOVED = {
    "BAR.SYNC": "barrier",
    "UCGABAR_WAIT": "barrier",
    "MEMBAR": "fence",
    "FENCE.VIEW": "fence",
    "CCTL.IVALL": "fence",
    "DEPBAR.LE": "wait",
    "WARPGROUP.DEPBAR": "wait",
    "SYNCS.PHASECHK": "wait",
}


def kind_of(instruction):
    name = ".".join((instruction.form.opcode, *instruction.form.modifiers))
    return next((kind for start, kind in REMOVED.items() if name.startswith(start)), None)


def without(instruction, arch):
    """Return a `NOP` in place of an instruction. A test of an mbarrier becomes one that always succeeds."""
    text = "NOP"
    if instruction.form.opcode == "SYNCS":
        predicate = instruction.text.split(",")[0].split()[-1]
        text = f"PLOP3.LUT {predicate}, PT, PT, PT, PT, 0x80, 0x0"
    form = warplens.loads(f"{text}\nEXIT", str(arch)).values()[0].internal.info.code.instructions[0].form
    form = form._replace(guard=instruction.form.guard)
    return dataclasses.replace(instruction, text=text, form=form, encoding=None)


def opened(path, removed=None):
    """Read a saved launch afresh, without the instruction at the index `removed`."""
    saved = capture.read(str(path))
    if removed is not None:
        loaded = saved.kernel.internal
        instructions = list(loaded.info.code.instructions)
        instructions[removed] = without(instructions[removed], loaded.info.arch)
        code = dataclasses.replace(loaded.info.code, instructions=tuple(instructions))
        loaded.info = dataclasses.replace(loaded.info, read_code=lambda: code)
        for name in ("program", "facts"):
            vars(loaded).pop(name, None)
    return saved


def findings(saved):
    """Return the kind and the instructions of each finding of a watched run. Static findings do not count."""
    found = saved.kernel.check(**saved.keywords, output=len, max_instructions=BUDGET)
    return {(each.kind, each.address, each.related) for each in found if each.thread and each.kind != "short-stall"}


def results(path, removed=None):
    """Yield a digest of the launch's memory, or its fault, under each schedule."""
    for schedule in SCHEDULES:
        saved = opened(path, removed)
        try:
            saved.kernel(**saved.keywords, output=len, threads=1, schedule=schedule, max_instructions=BUDGET)
        except warplens.KernelFault as fault:
            yield fault.kind
        else:
            yield hashlib.sha256(b"".join(buffer.bytes.tobytes() for buffer in saved.buffers)).digest()


def outcomes(path, most):
    """Yield each removal's kind and outcome. Results are compared only if the whole kernel's never vary."""
    instructions = opened(path).kernel.internal.info.code.instructions
    indices = [index for index, instruction in enumerate(instructions) if kind_of(instruction)]
    usual_findings = findings(opened(path)) if indices else set()
    usual_results = None
    for index in sorted(random.Random(0).sample(indices, min(most, len(indices)))):
        outcome = "found"
        if not findings(opened(path, index)) - usual_findings:
            usual_results = usual_results or set(results(path))
            is_needed = len(usual_results) == 1 and any(each not in usual_results for each in results(path, index))
            outcome = "missed" if is_needed else "no effect" if len(usual_results) == 1 else "undecided"
        if outcome == "missed":
            print(f"{path.name}: missed {instructions[index]}", flush=True)
        yield kind_of(instructions[index]), outcome


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("launches", nargs="+", type=Path)
    parser.add_argument("--most", type=int, default=1000, help="the most removals from one kernel, drawn at random")
    options = parser.parse_args()
    totals = collections.Counter()
    for path in options.launches:
        counts = collections.Counter(outcomes(path, options.most))
        totals += counts
        print(f"{path.name}: {summary(counts)}", flush=True)
    print(f"in all: {summary(totals)}")
    return any(outcome == "missed" for _, outcome in totals)


def summary(counts):
    return ", ".join(f"{count} {kind} {outcome}" for (kind, outcome), count in sorted(counts.items())) or "none"
