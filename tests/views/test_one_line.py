"""`explain` of one pasted instruction."""

import pytest
from support import DATA, EDGES, GOLDEN, HOPPER, command, need

import warplens
from warplens.cli.explain import one_line_readings
from warplens.ir.effects import Semantics
from warplens.isa import Trait, Unit, lift, traits_of, unit_of
from warplens.program.arch import Arch
from warplens.program.operands import RegisterOperand
from warplens.readers.toolchain import tools
from warplens.views import one_line, reference
from warplens.views.reading.explainer import operand_roles

ARCHS = ["sm_35", "sm_52", "sm_70", "sm_75", "sm_80", "sm_86", "sm_89", "sm_90a", "sm_100", "sm_120"]


def real_lines(arch, seen):
    """Yield a modelled instruction of each form in an architecture's recorded code, unless the form was `seen`."""
    if arch == "sm_35":
        paths = list((DATA / "kepler").glob("*.sass"))
    else:
        need(tools.nvdisasm, Arch.parse(arch))
        paths = [path for folder in (GOLDEN, EDGES, HOPPER) for path in (folder / "cubin" / arch).glob("*.cubin")]
    for code in (kernel.internal.info.code for path in paths for kernel in warplens.load(path).values()):
        for each in code.instructions:
            kinds = [
                (o.register.file if isinstance(o, RegisterOperand) else type(o), o.suffixes) for o in each.form.operands
            ]
            key = (each.form.opcode, each.form.modifiers, *kinds)
            if key not in seen and isinstance(lift(each, code.arch), Semantics):
                seen.add(key)
                yield each, code.arch


@pytest.mark.slow
def test_a_real_line_of_every_recorded_form_is_explained_when_it_is_pasted_alone():
    seen = set()
    refused = []
    undescribed = []
    for instruction, arch in (pair for name in ARCHS for pair in real_lines(name, seen)):
        try:
            # The command looks up a bare opcode in the reference.
            is_bare = reference.MNEMONIC.fullmatch(instruction.text)
            readings = [] if is_bare else one_line_readings(instruction.text, None)
            if not list(one_line.lines(readings) if readings else reference.lines(instruction.text, None)):
                refused.append(instruction.text)
        except warplens.InputError as error:
            refused.append(str(error))
        has_roles = traits_of(instruction.form, arch) & (Trait.MATRIX | Trait.ASYNC_COPY)
        has_roles = has_roles or unit_of(instruction.form, arch) is Unit.TEXTURE
        if has_roles and len(list(operand_roles(instruction, arch))) != len(instruction.form.operands):
            undescribed.append(instruction.text)
    assert all("the bits of this NaN are only in the encoding" in reason for reason in refused), refused
    assert undescribed == [] and len(seen) > 1500


@pytest.mark.parametrize(
    ("line", "wanted"),
    [
        ("IMAD.SHL.U32 R4, R0, 0x4, RZ", ["R0"]),
        ("SYNCS.PHASECHK.TRANS64.TRYWAIT P0, [UR4], R3", ["R3 the phase's parity"]),
        ("UTMALDG.2D.MULTICAST [UR8], [UR4], UR6", ["UR6 UTMALDG Start to load"]),
        ("HFMA2_32I R0, R1, 1, 2, R0", ["R0"]),
        (
            "QMMA.SF.16832.F32.E4M3.E4M3.E8 R8, R16, R20, R8, R2, R3, URZ",
            ["R16 A, this lane's part of the left factor (R16 to R19)", "R2 the scales of A's", "R3 the scales of B's"],
        ),
        ("UTMALDG.2D [UR8], [UR4]", ["[UR8] the box's shared address, its mbarrier's address,", "(UR8 to UR11)"]),
        ("TEX.LL R6, R4, R4, R0, 0x0, 0x58, 2D", ["R4 x, then y (R4 to R5)", "R0 the level of detail"]),
    ],
)
def test_the_generation_is_one_that_has_the_line_and_operands_have_roles(capsys, line, wanted):
    status, out, errors = command(capsys, "explain", line)
    assert not status and all(text in " ".join(out.split()) for text in wanted), out + errors


def test_a_listing_is_taken_for_a_generation_that_has_its_opcodes():
    [kernel] = warplens.loads("QMMA.16832.F32.E4M3.E4M3 R8, R16, R20, R8 ;\nUFADD UR4, UR5, UR6 ;\nEXIT ;").values()
    assert kernel.arch == "sm_120" and "QMMA, since sm_89 (Ada)" in str(kernel.explain())


def test_a_kernel_from_a_librarys_header_need_not_be_ruled_out(capsys, tmp_path):
    (path := tmp_path / "k.cu").write_text(
        "namespace cub { __global__ void EmptyKernel() {} }\n__global__ void k(int* p) { *p = 77; }"
    )
    status, out, _ = command(capsys, "run", path, "--compiler", "nvrtc", "--block", "1", "--", "i32[1]")
    assert not status and "77" in out
