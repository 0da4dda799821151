"""Code starts as bytecode and moves up the tiers. A kernel whose code is cached is never decoded."""

import shutil

import numpy as np
import pytest
from support import GOLDEN, cases, listing

import warplens
from harness import verify
from warplens.codegen.compiler import KernelCompiler
from warplens.codegen.interpreter import bytecode, instructions, names
from warplens.launch import executable
from warplens.launch.recent import RecentKernels
from warplens.readers.binary.cubin import Cubin

COUNTING = """
S2R R0, SR_TID.X
MOV R4, RZ
MOV R5, RZ
.again:
IADD3 R4, R4, 0x1, RZ
IMAD R5, R5, 0x3, R0
ISETP.LT.AND P0, PT, R4, c[0x0][0x218], PT
@P0 BRA `(.again)
CS2R.32 R6, SR_CLOCKLO
IADD3 R5, R5, R6, RZ
IMAD.WIDE R2, R0, 0x4, c[0x0][0x210]
STG.E [R2.64], R5
EXIT"""


@pytest.fixture
def compiled_regions(monkeypatch, tmp_path, jobs):
    listing("EXIT")(1, 1)  # The runtime is slow to compile again.
    monkeypatch.setenv("WARPLENS_CACHE", str(tmp_path))
    monkeypatch.delenv("WARPLENS_TUNING", raising=False)
    written, write = [], KernelCompiler.write
    monkeypatch.setattr(KernelCompiler, "write", lambda *arguments: written.append(arguments) or write(*arguments))
    return written


def counted(iterations):
    listing(COUNTING)(1, 64, [out := np.zeros(64, np.uint32), np.int32(iterations)])
    return out.tolist()


def test_a_running_warp_moves_to_compiled_code_with_its_registers_and_its_clock(compiled_regions, monkeypatch):
    counted(10)
    assert not compiled_regions
    moved = counted(150_000)
    assert len(compiled_regions) == 1
    for tuning in ("interpreted", "never"):
        monkeypatch.setenv("WARPLENS_TUNING", tuning)
        assert counted(150_000) == moved


def test_every_tier_interleaves_warps_alike_in_a_streaming_loop(monkeypatch):
    """Two warps fold their numbers into one word, so the result shows where each time slice ended."""
    text = """
        S2R R0, SR_TID.X
        SHF.R.U32.HI R0, RZ, 0x5, R0
        MOV R2, c[0x0][0x210]
        MOV R3, c[0x0][0x214]
        MOV R4, RZ
        .again:
        LDG.E R5, [R2.64]
        IMAD R5, R5, 0x3, R0
        STG.E [R2.64], R5
        IADD3 R4, R4, 0x1, RZ
        ISETP.LT.AND P0, PT, R4, 0xf, PT
        @P0 BRA `(.again)
        EXIT"""
    expected = 0
    for warp in [0] * 10 + [1] * 10 + [0] * 5 + [1] * 5:  # The tenth iteration passes 64 instructions.
        expected = (3 * expected + warp) % 2**32
    for tuning in ("interpreted", "never", "always"):
        monkeypatch.setenv("WARPLENS_TUNING", tuning)
        listing(text)(1, 64, [word := np.zeros(1, np.uint32)], threads=1)
        assert word[0] == expected, tuning


def runs_right(name):
    row, before, after = cases(GOLDEN)[name]
    kernel = warplens.load(verify.cubin(GOLDEN, row["source"], "sm_90a"))[row["kernel"]]
    is_right = verify.difference(row, verify.launch(kernel, row, before)[1], after, exact=True) is None
    return kernel if is_right else None


def test_a_cached_kernel_is_not_decoded(compiled_regions, monkeypatch):
    assert runs_right("diverge_calls")
    monkeypatch.setattr(Cubin, "listing", lambda *arguments: pytest.fail("it was decoded"))
    assert runs_right("diverge_calls")


@pytest.mark.parametrize("kind", ["needs", "layouts", "bytecode", "code"])
def test_any_part_of_the_cache_may_be_missing(kind, compiled_regions, monkeypatch, tmp_path):
    monkeypatch.setattr(bytecode, "_handlers", dict(bytecode._handlers))
    bytecode._handlers.clear()
    assert runs_right("apps_saxpy")
    shutil.rmtree(tmp_path / kind)
    kept = list(bytecode._handlers.values())
    bytecode._handlers.clear()
    for cached in (names.of_writer, names.of_operation, names.of_leaf, instructions.encode_instruction):
        cached.cache_clear()
    names._writers.clear()
    names._accesses.clear()
    assert runs_right("apps_saxpy") and kept


def test_old_kernels_give_up_their_instructions_and_still_run(compiled_regions, monkeypatch):
    monkeypatch.setattr(executable, "_analysed", RecentKernels(most=1))
    first = runs_right("apps_saxpy")
    assert "code" in vars(first.internal.info)
    assert runs_right("diverge_calls")
    assert "code" not in vars(first.internal.info)
    row, before, _ = cases(GOLDEN)["apps_saxpy"]
    assert verify.launch(first.stats, row, before)[0].instructions
