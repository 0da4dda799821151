"""Sample libraries' kernels, and count those that are fully modelled and those with a finding.

A finding in compiled code is false; one in hand-scheduled code needs reading. For each architecture the libraries take
turns, and each gives one kernel of one of its cubins.
"""

import collections
import itertools
import multiprocessing
from typing import NamedTuple

from tools import argument_parser
from tools.corpus.libraries import Pick, add_options, cubins, picks
from warplens.analysis.facts import Facts
from warplens.checks.static.checker import check
from warplens.errors import Error
from warplens.isa import Refusal
from warplens.launch.executable import Executable
from warplens.program.addresses import CONSTANT_BANK_BYTES, CONSTANT_BANKS
from warplens.readers.binary import cubin

NOT_IN_INPUT = "is not defined in this input"


class Outcome(NamedTuple):
    pick: Pick
    name: str
    instructions: int
    refusals: dict[str, str]
    findings: list[str]


def examine(pick):
    """Lift and check the chosen kernel. Return None if its cubin has no kernel."""
    kernels = cubin.kernels(cubins(pick.path)[pick.arch][pick.position].read())
    if not kernels:
        return None
    kernel = kernels[int(pick.choice * len(kernels))]
    try:
        code = kernel.code
    except Error as error:
        return Outcome(pick, kernel.name, 0, {str(error): ""}, [])
    executable = Executable(kernel, dict.fromkeys(range(CONSTANT_BANKS), CONSTANT_BANK_BYTES), {}, fragment=False)
    refusals = {
        meaning.reason: instruction.text
        for instruction, meaning in zip(executable.instructions, executable.flow.meanings, strict=True)
        if isinstance(meaning, Refusal) and executable.is_listed(instruction) and NOT_IN_INPUT not in meaning.reason
    }
    findings = [f"{each.address:#x} {each.kind}: {each.message}" for each in check(kernel, kernel.name, Facts(code))]
    return Outcome(pick, kernel.name, len(code.instructions), refusals, findings)


def sample(pool, candidates, count):
    """Yield the outcomes of `count` different kernels."""
    seen = set()
    while len(seen) < count:
        for outcome in pool.imap(examine, itertools.islice(candidates, count - len(seen))):
            if outcome and (key := (*outcome.pick[:3], outcome.name)) not in seen:
                seen.add(key)
                yield outcome


def main():
    parser = argument_parser(__doc__)
    add_options(parser, archs="80,86,90,100,120", kernels=400)
    options = parser.parse_args()
    totals = collections.defaultdict(collections.Counter)
    with multiprocessing.Pool(options.jobs, maxtasksperchild=200) as pool:
        for arch in map(int, options.archs.split(",")):
            for pick, name, size, refusals, findings in sample(
                pool, picks(options.folder, arch, options.seed), options.kernels
            ):
                totals[arch].update(kernels=1, instructions=size, modelled=not refusals, with_findings=bool(findings))
                for problem in [*(f"{reason}: {text}" for reason, text in refusals.items()), *findings][:4]:
                    print(f"sm_{arch} {pick.path.name} {pick.position} {name[:70]}: {problem}", flush=True)
            print(f"sm_{arch}:", ", ".join(f"{count:,} {what}" for what, count in totals[arch].items()), flush=True)
    return any(each["with_findings"] or each["modelled"] < 0.99 * each["kernels"] for each in totals.values())
