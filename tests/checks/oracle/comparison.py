"""Run the checker and the oracle on one program, and shrink a program on which they disagree."""

import os
from dataclasses import replace
from typing import NamedTuple
from unittest import mock

import numpy as np

from oracle import generator, tiles
from oracle.races import Oracle, Pair
from warplens.codegen.variants import Tier

GENERATORS = {"stories": generator.generate, "tiles": tiles.generate}


class Outcome(NamedTuple):
    """The pairs that each side found."""

    oracle: set[Pair]
    checker: set[Pair]

    @property
    def agrees(self):
        return self.oracle == self.checker

    @property
    def has_same_verdict(self):
        """Whether the checker found only real pairs, and at least one if there are any."""
        return self.checker <= self.oracle and bool(self.checker) == bool(self.oracle)

    def __str__(self):
        sides = {"missed by the checker": self.oracle - self.checker, "false finding": self.checker - self.oracle}
        lines = (f"{side}: {p.rule} {p.first:#x} {p.second:#x}" for side, pairs in sides.items() for p in sorted(pairs))
        return "\n".join(lines)


def pairs_in(findings):
    """Return the pairs that some findings name. A finding with no related instruction is about a block's lifetime."""
    pairs = set()
    for finding in findings:
        if finding.kind in ("race", "async-copy", "proxy-fence"):
            rule = "proxy-fence" if finding.kind == "proxy-fence" else "race" if finding.related else "lifetime"
            pairs |= {Pair(rule, *sorted((finding.address, other))) for other in finding.related or [finding.address]}
    return pairs


def compare(program):
    """Return a program's `Outcome`, after making sure that both runs took the same course."""
    kernel, recorded, watched = program.kernel(), program.request(), program.request()
    oracle = Oracle(kernel, recorded)
    findings, instructions, _ = kernel.internal.watch(watched)
    assert instructions == oracle.instructions, f"the watched run went another way: {findings}\n{program}"
    assert all(map(np.array_equal, recorded.args, watched.args)), f"the runs left different memory\n{program}"
    return Outcome(oracle.pairs, pairs_in(findings))


def has_same_findings_in_all_tiers(program):
    """Whether the findings are the same in every detail, whichever tier runs the program."""
    found = []
    for tier in Tier:
        with mock.patch.dict(os.environ, WARPLENS_TUNING=tier.value):
            found.append(program.kernel().internal.watch(program.request()).findings)
    return all(each == found[0] for each in found)


def shrink(program, fails):
    """Remove statements from a program, for as long as it still `fails`."""
    position = 0
    while position < len(program.statements):
        smaller = replace(program, statements=program.statements[:position] + program.statements[position + 1 :])
        program, position = (smaller, 0) if fails(smaller) else (program, position + 1)
    return program


def explain(seed, is_right=lambda outcome: outcome.agrees, generate=generator.generate):
    """Return the shrunken program of a seed on which the two sides disagree, and their difference."""
    program = shrink(generate(seed), lambda each: not is_right(compare(each)))
    return f"seed {seed}\n{program}{compare(program)}"


def assert_agreement(seeds, generate=generator.generate):
    """Require the same pairs from the checker and the oracle, for the program of each seed."""
    for seed in seeds:
        assert compare(generate(seed)).agrees, explain(seed, generate=generate)
