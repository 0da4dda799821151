"""Optimised code computes what the plainest code does."""

import os

import numpy as np
import pytest
import random_programs
import verify
from support import GOLDEN, cases, golden_kernel, listing

import warplens
from warplens.codegen import tuned
from warplens.ir import nodes

GRID, MOST_THREADS = 6, 96
SEEDS = range(int(os.environ.get("RANDOM_PROGRAMS", "24")))


def outcome(run, program, seed):
    """In half the blocks, whole warps agree on the random predicates."""
    rng = np.random.default_rng(seed)
    registers = np.zeros((GRID * MOST_THREADS, random_programs.REGISTERS + 1), np.uint32)
    memory = rng.integers(0, 64, random_programs.WORDS, np.uint32)
    inputs = rng.integers(0, 16, GRID * MOST_THREADS, np.uint32)
    inputs[: GRID * np.prod(program.block) // 2] = inputs[0]
    try:
        run(GRID, program.block, [registers, memory, inputs, np.int32(rng.integers(1, 40))], threads=1)
    except warplens.KernelFault as fault:
        return str(fault), memory.tolist()
    return registers.tolist(), memory.tolist()


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program_gives_the_same_with_and_without_them(seed, monkeypatch, tmp_path):
    program, results = random_programs.Program(seed), []
    for tuning in ("always", "never"):
        monkeypatch.setenv("WARPLENS_TUNING", tuning)
        results.append(outcome(listing(program.text), program, seed))
    # Counting runs one instruction at a time and keeps every register. Nor are its expressions simplified, here.
    listing("EXIT").stats(1, 1)
    monkeypatch.setenv("WARPLENS_CACHE", str(tmp_path))
    monkeypatch.setattr(nodes, "_RULES", {})
    monkeypatch.setattr(nodes, "_PAYLOAD_BLIND", ())
    plain = outcome(listing(program.text).stats, program, seed)
    assert results[0] == plain and results[1] == plain


TUNED_CASES = [
    (name, arch)
    for name, (row, _, _) in cases(GOLDEN).items()
    for arch in ("sm_52", "sm_90a")
    if name.startswith(("apps_", "diverge_")) and arch in row["archs"]
]


@pytest.mark.parametrize(("name", "arch"), TUNED_CASES)
def test_tuned_code_gives_the_recorded_bits(name, arch, monkeypatch):
    monkeypatch.setenv("WARPLENS_TUNING", "always")
    row, before, after = cases(GOLDEN)[name]
    _, got = verify.launch(golden_kernel(name, arch), row, before)
    assert verify.difference(row, got, after, exact=arch == "sm_90a") is None


def test_a_kernel_is_tuned_once_it_has_run_for_long(monkeypatch, tmp_path):
    kernel, written = listing("S2R R0, SR_TID.X ;\nEXIT"), []
    kernel(1, 32)
    monkeypatch.setenv("WARPLENS_CACHE", str(tmp_path))
    monkeypatch.delenv("WARPLENS_TUNING", raising=False)
    write = tuned.WholeRegion.write
    monkeypatch.setattr(tuned.WholeRegion, "write", lambda region: written.append(region) or write(region))
    kernel(1000, 32)
    assert not written
    kernel(1_000_000, 32, threads=1)
    assert len(written) == 1
