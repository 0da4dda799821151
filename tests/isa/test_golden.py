"""Every recorded case gives the H100's bits, on every architecture."""

import numpy as np
import pytest
from support import EDGES, GOLDEN, HOPPER, cases, golden_kernel, golden_module

import warplens
from harness import verify

# Where the older compiler's code can't give the recorded bits; docs/accuracy.md has the evidence.
# For each, the rows of the output that may differ, and whether that is only for NaN inputs.
DIFFERENT_CODE = {
    ("convert_from_f16", "sm_52"): ([1], np.float16),
    ("convert_f64_to_int", "sm_52"): ([9], np.float64),
    ("convert_f64_to_float", "sm_52"): ([6, 7], np.float64),
    ("integer_video_scalar", "sm_70"): ([4], None),
}
RUNS = sorted(
    (arch, row["source"], name, folder)
    for folder in (GOLDEN, EDGES, HOPPER)
    for name, (row, _, _) in cases(folder).items()
    for arch in row["archs"]
)


@pytest.mark.parametrize(("arch", "source", "name", "folder"), RUNS, ids=[f"{run[2]}-{run[0]}" for run in RUNS])
def test_gives_the_recorded_bits(arch, source, name, folder):
    row, before, after = cases(folder)[name]
    _, got = verify.launch(golden_kernel(name, arch, folder), row, before)
    if (name, arch) in DIFFERENT_CODE:
        rows, real = DIFFERENT_CODE[name, arch]
        inputs = before[0].reshape(3, -1)[0]
        wrong_rows, wrong_inputs = np.nonzero((got[1] != after[1]).reshape(-1, len(inputs)))
        assert sorted(set(wrong_rows)) == rows
        assert real is None or np.isnan(inputs.view(real)[wrong_inputs]).all()
    else:
        assert verify.difference(row, got, after, exact=arch == "sm_90a") is None


COMPILED = [run for run in RUNS if run[0] in ("sm_52", "sm_90a", "sm_100") and (run[2], run[0]) not in DIFFERENT_CODE]


@pytest.mark.slow
@pytest.mark.cover_forms
@pytest.mark.parametrize(("arch", "source", "name", "folder"), COMPILED, ids=[f"{run[2]}-{run[0]}" for run in COMPILED])
def test_baseline_code_gives_the_recorded_bits(arch, source, name, folder, monkeypatch):
    """These cases are so short that they would otherwise run only in the interpreter."""
    monkeypatch.setenv("WARPLENS_TUNING", "never")
    row, before, after = cases(folder)[name]
    kernel = golden_module.__wrapped__(folder, source, arch)[row["kernel"]]
    _, got = verify.launch(kernel, row, before)
    assert verify.difference(row, got, after, exact=arch == "sm_90a") is None


def test_branch_sides_run_in_the_recorded_order():
    """The first atomic of each lane shows which side ran first."""
    row, before, after = cases(GOLDEN)["diverge_branch_order"]
    _, got = verify.launch(golden_kernel("diverge_branch_order"), row, before)
    assert (got[1][192:224] == after[1][192:224]).all()
    observed = np.load(EDGES / "probes/observed.npz")
    kernel = warplens.loads(
        """
        S2R R0, SR_LANEID
        SHF.R.U32.HI R0, RZ, R0, R2
        LOP3.LUT P0, RZ, R0, 0x1, RZ, 0xc0, !PT
        @!P0 BRA `(.taken)
        CS2R.32 R3, SR_CLOCKLO
        EXIT
        .taken:
        CS2R.32 R3, SR_CLOCKLO
        EXIT""",
        "sm_90",
    ).values()[0]
    for mask, clocks in zip(observed["masks"].tolist(), observed["order"], strict=True):
        ours = kernel(1, 32, registers={"R2": mask})["R3"]
        assert list(ours == ours.min()) == list(clocks[:32] == clocks[:32].min()), hex(mask)


def test_division_takes_its_slow_path_where_the_h100_does():
    kernel = warplens.loads(
        """
        S2R R0, SR_TID.X
        S2R R1, SR_CTAID.X
        LEA R4, R1, 0x123456, 0x17
        LEA R5, R0, 0x654321, 0x17
        FCHK P0, R4, R5
        SEL R4, RZ, 0x1, !P0
        LEA R0, R1, R0, 0x8
        IMAD.WIDE R2, R0, 0x1, c[0x0][0x210]
        STG.E.U8 [R2.64], R4
        EXIT""",
        "sm_90",
    ).values()[0]
    slow = np.zeros((256, 256), bool)
    kernel(256, 256, [slow])
    cycles = np.load(EDGES / "probes/observed.npz")["cycles"]
    assert (slow == (cycles > 2 * cycles.min())).all()


@pytest.mark.parametrize(
    "text",
    [
        "UTCSHIFT.DOWN tmem[UR4]",
        "LDTM.x3 R4, tmem[UR4]",
        "HMMA.SP.16832.F32 R4, R8, R12, R4, R2, 0x3",
    ],
)
def test_what_is_not_modelled_is_refused_by_name(text):
    with pytest.raises(warplens.UnsupportedError, match=r"at 0x0 in .*(UTCSHIFT|\.x3|selector 3).* not modelled"):
        warplens.loads(f"{text} ;", "sm_100a").values()[0](1, 32, registers={})
