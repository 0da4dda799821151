"""A run lifts, instruments and encodes only what it reaches, and no result shows that."""

import numpy as np
import pytest

import warplens
from warplens.checks.dynamic import instrument
from warplens.codegen.interpreter import encoder
from warplens.ir.effects import Write
from warplens.ir.reading import readable_expressions
from warplens.launch import executable

STORES_OR_GOES_ON = """
    MOV R2, c[0x0][0x210]
    MOV R3, c[0x0][0x214]
    LDG.E R4, [R2.64]
    ISETP.EQ.AND P0, PT, R4, RZ, PT
    @P0 BRA `(.end)
    IADD3 R4, R4, 0x7, RZ
    STG.E [R2.64], R4
    {}
    IADD3 R4, R4, 0x1, RZ
    STG.E [R2.64], R4
    .end:
    EXIT"""


def loaded(text):
    [kernel] = warplens.loads(text, "sm_90").values()
    return kernel


def spy(monkeypatch, owner, name):
    calls = []
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: calls.append(arguments) or original(*arguments))
    return calls


@pytest.fixture
def empty_cache(monkeypatch, tmp_path):
    """Hide the cached facts and bytecode of kernels, but not the code that all kernels share."""
    for name in ("read", "write"):
        original = getattr(warplens.cache, name)

        def redirected(kind, *rest, original=original):
            with monkeypatch.context() as patch:
                if kind != "code":
                    patch.setenv("WARPLENS_CACHE", str(tmp_path))
                return original(kind, *rest)

        monkeypatch.setattr(warplens.cache, name, redirected)
    monkeypatch.setenv("WARPLENS_TUNING", "interpreted")


@pytest.mark.parametrize("tuning", ["interpreted", "never", "always"])
@pytest.mark.parametrize(
    ("instruction", "reason"),
    [("IMAD.ODD R4, R4, R4, RZ", "modifier .ODD"), ("MOV R4, c[0x3][0x0]", "constant bank 3")],
)
def test_arithmetic_that_is_not_modelled_is_refused_only_where_it_is_reached(instruction, reason, tuning, monkeypatch):
    monkeypatch.setenv("WARPLENS_TUNING", tuning)
    kernel = loaded(STORES_OR_GOES_ON.format(instruction))
    for verb in (kernel, kernel.check):
        verb(1, 1, [word := np.zeros(1, np.uint32)])
        word[0] = 1
        with pytest.raises(warplens.Error, match=f"at 0x70 .*{reason}"):
            verb(1, 1, [word])
        assert word[0] == 8


def test_a_plain_run_lifts_only_the_arithmetic_that_it_reaches(empty_cache, monkeypatch):
    monkeypatch.setattr(executable.Executable, "parameter_bytes", 8)  # A cubin declares its parameters.
    lifted = spy(monkeypatch, executable, "lift")
    kernel = loaded(STORES_OR_GOES_ON.format("IMAD R4, R4, R4, RZ"))
    kernel(1, 1, [word := np.zeros(1, np.uint32)])
    assert {each.form.opcode for each, _ in lifted} == {"MOV", "LDG", "ISETP", "BRA", "STG", "EXIT"}
    word[0] = 1
    kernel(1, 1, [word])
    assert word[0] == 65


def test_a_watched_run_instruments_only_what_it_reaches(empty_cache, monkeypatch):
    instrumented = spy(monkeypatch, instrument, "WatchedInstruction")
    assert not loaded(STORES_OR_GOES_ON.format("NOP")).check(1, 1, [np.zeros(1, np.uint32)])
    assert sorted(index for _, _, index, *_ in instrumented) == [0, 1, 2, 3, 4, 10]


def test_the_cache_gathers_the_basic_blocks_that_runs_reach(empty_cache, monkeypatch):
    encoded = spy(monkeypatch, encoder, "encode")
    for start, result, blocks in [(0, 0, {0, 10}), (1, 9, {5}), (2, 10, set()), (0, 0, set())]:
        loaded(STORES_OR_GOES_ON.format("NOP"))(1, 1, [word := np.full(1, start, np.uint32)])
        assert (word[0], {block.start for _, block in encoded}) == (result, blocks)
        encoded.clear()


def test_the_highest_register_has_room_although_only_arithmetic_names_it():
    text = """
        S2R R0, SR_TID.X
        MOV R2, c[0x0][0x210]
        MOV R3, c[0x0][0x214]
        IMAD.WIDE.U32 R200, R0, 0x4, R2
        BAR.SYNC 0x0
        MOV R2, R200
        MOV R3, R201
        STG.E [R2.64], R0
        EXIT"""
    loaded(text)(1, 128, [words := np.zeros(128, np.uint32)])
    assert words.tolist() == list(range(128))


def test_an_instruction_is_lifted_for_running_whoever_asks_first(empty_cache, monkeypatch):
    monkeypatch.setattr(executable.Executable, "parameter_bytes", 8)
    kernel = loaded(STORES_OR_GOES_ON.format("MUFU.RCP R4, R4"))
    kernel(1, 1, [np.zeros(1, np.uint32)])
    [prepared] = kernel.internal.program.executables
    with readable_expressions():
        [write] = prepared.flow.meanings[7].effects
    [expected] = executable.lift(prepared.instructions[7], kernel.internal.info.arch).effects
    assert isinstance(write, Write) and write.value is expected.value
