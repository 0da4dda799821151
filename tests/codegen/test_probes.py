"""Probes count the threads that a trace shows, in every tier and on any number of host threads."""

import collections
import os

import numpy as np
import pytest
import random_programs
from support import golden_kernel, listing

from warplens.analysis import probes
from warplens.analysis.cfg.flow import Flow
from warplens.checks.dynamic import parallel
from warplens.launch import team, tentative
from warplens.launch.request import Request
from warplens.launch.run import Run

SEEDS = range(int(os.environ.get("RANDOM_PROGRAMS", "3")))


class Store:
    def __init__(self):
        self.lent = []

    def counts(self, kernel):
        return True

    def lend(self, kernel, size, borrower):
        self.lent.append(np.zeros(size, np.int64))
        return self.lent[-1]

    def by_address(self, kernel):
        """Return the threads that reached each instruction, and those in which its condition held."""
        totals = sum(self.lent).tolist()
        code = kernel.internal.info.code
        found = {}
        for instruction, counters in zip(code.instructions, probes.plan(Flow(code)).instructions, strict=True):
            reached = held = totals[counters.reached]
            if counters.condition is not None:
                held = reached - totals[counters.condition] if counters.is_inverted else totals[counters.condition]
            if reached:
                found[instruction.address] = reached, held
        return found


def counted(kernel, grid, block, arguments, watches=False, **options):
    request = Request(grid, block, [each.copy() for each in arguments], coverage=(store := Store()), **options)
    if watches:
        kernel.internal.watch(request)
    else:
        Run(kernel.internal.launch(request)).finish()
    return store.by_address(kernel), len(store.lent)


def traced(kernel, grid, block, arguments, **options):
    reached, executed = collections.Counter(), collections.Counter()
    for step in kernel.trace(grid, block, [each.copy() for each in arguments], blocks="all", **options):
        reached[step.address] += step.active.bit_count()
        executed[step.address] += step.executed.bit_count()
    return {address: (reached[address], executed[address]) for address in reached}


@pytest.mark.parametrize("kind", [random_programs.Program, random_programs.PhasedProgram])
@pytest.mark.parametrize("seed", SEEDS)
def test_every_tier_counts_a_random_program_as_its_trace_does(kind, seed, monkeypatch):
    program, rng = kind(seed, may_fault=False), np.random.default_rng(seed)
    threads = 2 * np.prod(program.block)
    registers = np.zeros((threads, random_programs.REGISTERS + 1), np.uint32)
    memory = rng.integers(0, 64, random_programs.WORDS, np.uint32)
    launch = 2, program.block, [registers, memory, rng.integers(0, 16, threads, np.uint32), np.int32(150)]
    size = 4 * random_programs.WORDS
    expected = traced(listing(program.text), *launch, shared_mem=size, threads=1)  # The blocks race with each other.
    assert any(reached != held for reached, held in expected.values())
    for tuning in ("interpreted", "never", "always"):
        monkeypatch.setenv("WARPLENS_TUNING", tuning)
        assert counted(listing(program.text), *launch, shared_mem=size, threads=1)[0] == expected, tuning


def saxpy(blocks):
    count = 128 * blocks
    return blocks, 128, [np.ones(count, np.float32), np.ones(count, np.float32), np.float32(2), np.int32(count - 45)]


@pytest.mark.parametrize("arch", ["sm_52", "sm_90a"])
def test_rounds_in_lockstep_and_a_round_that_can_not_be(arch, monkeypatch):
    kernel = golden_kernel("apps_saxpy", arch)
    expected = traced(kernel, *saxpy(4))
    monkeypatch.setenv("WARPLENS_TUNING", "always")
    assert counted(kernel, *saxpy(4))[0] == expected


def test_a_wait_counts_its_threads_and_not_its_tries():
    kernel = listing("S2R R0, SR_TID.X ;\nUCGABAR_ARV ;\nUCGABAR_WAIT ;\nEXIT ;")
    assert max(traced(kernel, 2, 64, [], cluster=2).values()) > (128, 128)
    assert set(counted(kernel, 2, 64, [], cluster=2)[0].values()) == {(128, 128)}


def test_several_threads_count_what_one_does(monkeypatch):
    monkeypatch.setattr(team, "SHARE_SECONDS", 1e-9)
    kernel = golden_kernel("apps_saxpy")
    counts, workers = counted(kernel, *saxpy(8192), threads=4)
    assert workers == 4 and counts[0] == (128 * 8192, 128 * 8192)
    assert counts == counted(kernel, *saxpy(8192), threads=1)[0]


@pytest.mark.parametrize(("stride", "is_committed"), [(4, True), (0, False)])
def test_a_tentative_run_counts_only_if_it_is_committed(stride, is_committed, monkeypatch):
    kernel = listing(f"S2R R0, SR_CTAID.X\nIMAD.WIDE R2, R0, {stride:#x}, c[0x0][0x210]\nSTG.E [R2.64], R0\nEXIT")
    outcomes, attempt = [], parallel._attempt
    monkeypatch.setattr(parallel, "_attempt", lambda *given: outcomes.append(attempt(*given)) or outcomes[-1])
    monkeypatch.setattr(parallel, "FIRST_PAUSE", 1)
    monkeypatch.setattr(tentative, "useful_threads", lambda run: 3)
    counts, _ = counted(kernel, 50, 1, [np.zeros(50, np.int32)], watches=True, threads=3)
    assert outcomes == [is_committed] and set(counts.values()) == {(50, 50)}
