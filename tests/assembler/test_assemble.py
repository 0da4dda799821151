"""Assembling an edited listing into a cubin."""

import json
import re
import subprocess

import numpy as np
import pytest
from support import GOLDEN, HOPPER, RECORDED, ROOT, TOOLKIT, cases, command, golden_kernel, nvcc

import warplens
from harness import edit, verify
from warplens.encoding.table import table_of
from warplens.program.arch import Arch
from warplens.readers.binary.cubin import Cubin
from warplens.readers.binary.nvinfo import Attribute

SCALE = ROOT / "examples/scale.cu"
ON_A_GPU = json.loads((RECORDED / "edited/results.json").read_text())["digests"]
NOP = "  [B------:R-:W-:-:S01] NOP ;\n"


def image_of(kernel):
    return kernel.internal.info.image


def editable(kernel):
    return kernel.explain().editable()


def with_nops(text):
    """Insert a `NOP` after every third line."""
    lines = text.splitlines(keepends=True)
    return "".join(line + NOP * ("/*" in line and "CALL" not in line and at % 3 == 0) for at, line in enumerate(lines))


def nvdisasm(image, folder, *options):
    (folder / "input.cubin").write_bytes(image)
    arguments = [TOOLKIT / "bin/nvdisasm", *options, folder / "input.cubin"]
    return subprocess.run(arguments, capture_output=True, text=True, check=True).stdout


def gives_the_recorded_results(cubin, name):
    row, before, after = cases(GOLDEN)[name]
    _, got = verify.launch(warplens.load(cubin)[row["kernel"]], row, before)
    return verify.difference(row, got, after, exact=False) is None


@pytest.mark.parametrize(
    "path",
    [
        *sorted(GOLDEN.glob("cubin/sm_[189]*/diverg*")),
        *sorted(HOPPER.glob("cubin/sm_90a/t*")),
        *GOLDEN.glob("*/sm_75/d*"),
    ],
    ids=lambda path: f"{path.parent.name}/{path.stem}",
)
def test_an_unchanged_listing_gives_the_same_file(path):
    text = "".join(editable(kernel) for kernel in warplens.load(path).values()[:6])
    assert warplens.assemble(text, path).cubin == path.read_bytes()


@pytest.mark.parametrize("options", [(), ("-c",), ("-c", "-hex", "-gi"), ("-c", "-plr")])
@pytest.mark.parametrize("arch", ["sm_80", "sm_90a"])
def test_an_unchanged_nvdisasm_listing_gives_the_same_file(arch, options, tmp_path):
    image = image_of(golden_kernel("diverge_calls", arch))
    text = nvdisasm(image, tmp_path, *options)
    assert warplens.assemble(text, image).cubin == image
    assert warplens.assemble(re.sub(r"/\*[0-9a-f]{4}\*/", "", text), image).cubin == image


@pytest.mark.slow
@pytest.mark.cover_values
@pytest.mark.parametrize("arch", ["sm_75", "sm_80", "sm_90a", "sm_120"])
@pytest.mark.parametrize(
    "name", ["diverge_jump_table", "diverge_calls", "diverge_recursion", "float_f32_div", "debug_windows", "apps_saxpy"]
)
def test_branches_calls_and_tables_follow_the_code(name, arch, tmp_path, monkeypatch):
    kernel = golden_kernel(name, arch)
    cubin = warplens.assemble(with_nops(editable(kernel)), image_of(kernel)).cubin
    assert gives_the_recorded_results(cubin, name)
    monkeypatch.setenv("WARPLENS_DECODER", "nvdisasm")
    moved = warplens.load(cubin)[kernel.symbol].internal.info.code.instructions
    kept, original = (
        [each for each in code if each.form.opcode != "NOP"] for code in (moved, kernel.internal.info.code.instructions)
    )
    assert len(moved) > len(kernel.internal.info.code.instructions)
    assert [(each.form.opcode, each.spill, len(each.targets)) for each in kept] == [
        (each.form.opcode, each.spill, len(each.targets)) for each in original
    ]
    exits = re.search(
        rf"info\.{kernel.symbol},.*?EXIT_INSTR_OFFSETS(.*?)(?://---|\Z)", whole := nvdisasm(cubin, tmp_path), re.DOTALL
    )
    for label in re.findall(r"(\.L_x_\d+)@srel", exits[1]):
        assert re.search(rf"\n{label}:\n(?:\..*\n)*.*EXIT", whole)


@pytest.mark.parametrize("linking", ["-rdc=false", "-rdc=true"])
def test_source_lines_and_relocations_follow(linking, tmp_path, monkeypatch):
    source = """
    __device__ int counter;
    __device__ __forceinline__ float triple(float x) { return x * 3; }
    __device__ __noinline__ float shift(float x) { return triple(x) + counter; }
    extern "C" __global__ void k(float* a) {
      a[threadIdx.x] = shift(triple(a[threadIdx.x]));
      a[threadIdx.x] += shift(1);
    }"""
    (tmp_path / "k.cu").write_text(source)
    nvcc("-cubin", "-lineinfo", "-arch=sm_90", linking, "k.cu", cwd=tmp_path)
    kernel = warplens.load(tmp_path / "k.cubin")["k"]
    cubin = warplens.assemble(with_nops(editable(kernel)), tmp_path / "k.cubin").cubin
    monkeypatch.setenv("WARPLENS_DECODER", "nvdisasm")
    moved = warplens.load(cubin)["k"]
    old, new = (
        [each.frames for each in k.internal.info.code.instructions if each.text != "NOP"] for k in (kernel, moved)
    )
    assert new == old and any(len(frames) > 1 for frames in new)
    values = np.arange(4, dtype=np.float32)
    moved(1, 4, [values])
    assert values.tolist() == [3, 12, 21, 30]


@pytest.mark.parametrize("case", list(ON_A_GPU)[::7])
def test_edited_kernels_give_what_they_gave_on_a_gpu(case):
    name, kinds = case.split(": ")
    row, before, _ = cases(GOLDEN)[name]
    kernel = warplens.load(edit.assembled(golden_kernel(name), kinds))[row["kernel"]]
    findings, after = verify.launch(kernel.check, row, before)
    assert not findings
    assert edit.digest(after) == ON_A_GPU[case]


@pytest.mark.parametrize("arch", ["sm_75", "sm_86", "sm_100", "sm_120"])
@pytest.mark.parametrize("name", ["apps_sgemm_tiled", "apps_dot_double", "tensor_mma_f16_k8", "warp_shuffle"])
def test_other_architectures_are_scheduled_from_nothing(name, arch):
    kernel = golden_kernel(name, arch)
    cubin = warplens.assemble(edit.edited(kernel, ["added", "bare"]), image_of(kernel), schedule=True).cubin
    assert gives_the_recorded_results(cubin, name)


@pytest.mark.parametrize("name", ["apps_sgemm_registers", "tensor_mma_f16", "async_copy_groups"])
def test_scheduling_leaves_the_compilers_schedule_alone(name):
    kernel = golden_kernel(name)
    assert warplens.assemble(editable(kernel), image_of(kernel), schedule=True).cubin == image_of(kernel)


def test_an_edited_listing_runs_as_its_cubin_does():
    """A listing's lines run in the order of the text, whatever addresses they have."""
    kernel = golden_kernel("diverge_calls")
    row, before, after = cases(GOLDEN)["diverge_calls"]
    _, got = verify.launch(warplens.loads(with_nops(editable(kernel))).values()[0], row, before)
    assert verify.difference(row, got, after, exact=True) is None
    assert [finding.address for finding in warplens.load(ROOT / "examples/scale.sass").check()] == [0xF0, 0x1A0, 0x1D0]


@pytest.fixture(scope="module")
def scale():
    return warplens.load(SCALE)["scale"]


def inserted(kernel, *lines):
    return editable(kernel).replace(".L_f0:\n", "".join(f"  {line} ;\n" for line in lines) + ".L_f0:\n")


def test_resource_counts_follow_the_edits(scale):
    text = inserted(scale, "S2R R40, SR_CTAID.Z", "BAR.SYNC.DEFER_BLOCKING 0x2", "@!PT EXIT")
    result = warplens.assemble(text, image_of(scale), schedule=True)
    info = warplens.load(result.cubin)["scale"].internal.info
    assert (info.registers, info.barriers) == (43, 3)
    assert "now has 43 registers" in result.notes[0]
    attributes = Cubin(result.cubin).info(".nv.info.scale")
    assert attributes.words(Attribute.EXITS) == [0x40, 0x110, 0x220]
    assert Attribute.USES_BLOCK_Z in attributes.small


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (
            ["IADD3 R0, 0x1, R2, R3"],
            r"line 19: .*no IADD3 has operands of these kinds; the nearest .*`IADD3 R, R, imm, R`",
        ),
        (["LDS.64 R9, [R2]"], "line 19: .*must start at a multiple of 2"),
        (["BRA `(nowhere)"], "line 19: .*nowhere is not a label"),
        (["BRA 0x4000"], "line 19: no line has the address"),
        (["MOV R0, 32@lo(counter)"], "counter is not a label, or a symbol that the original uses"),
        (["[B------:R-:W-:-:S00] NOP"], "a stall of 0 needs the yield flag"),
        (
            ["WARPGROUP.ARRIVE", "HGMMA.64x8x16.F32 R24, gdesc[UR4], RZ, !UPT, gsb0"],
            "line 20: .*give it a control word",
        ),
    ],
)
def test_what_no_gpu_can_run_is_refused_even_by_force(scale, lines, message):
    with pytest.raises(warplens.InputError, match=message):
        warplens.assemble(inserted(scale, *lines), image_of(scale), schedule=True, force=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace(".L_f0:\n", "  MOV R8, RZ ;\n.L_f0:\n"), "line 19: .*has no control word"),
        (lambda text: text[: text.index("/*01f0*/")].rpartition("\n")[0], "control runs past the end"),
        (lambda text: text.replace(".L_200:", ".L_f0:\n.L_200:"), "the label .L_f0 is defined twice"),
        (lambda text: text.replace(".L_f0:", "...\n.L_f0:"), "must be whole"),
        (lambda text: text.replace(": scale", ": scael"), "no one function scael; its kernels include scale"),
        (lambda text: text.replace("sm_90a", "sm_80"), "the listing is for sm_80, but the cubin is for sm_90a"),
        (lambda text: text + text, "listed twice"),
    ],
)
def test_listings_that_are_refused(scale, change, message):
    with pytest.raises(warplens.InputError, match=message):
        warplens.assemble(change(editable(scale)), image_of(scale), force=True)


def test_the_descriptor_that_ampere_does_not_print():
    kernel = warplens.load(SCALE, "sm_86")["scale"]
    text = editable(kernel)
    load = re.search(r".*LDG.*\n", text)[0]
    cubin = warplens.assemble(
        text.replace(load, load + "  LDG.E R30, [R2.64] ;\n"), image_of(kernel), schedule=True
    ).cubin
    loads = [
        each for each in warplens.load(cubin)["scale"].internal.info.code.instructions if each.form.opcode == "LDG"
    ]
    assert len(loads) == 3 and len({each.encoding >> 32 & 63 for each in loads}) == 1
    with pytest.raises(warplens.InputError, match="which is no longer loaded"):
        warplens.assemble(re.sub(r".*ULDC.64 UR\d, c\[0x0\]\[0x118\].*\n", "", text), image_of(kernel), force=True)


@pytest.mark.parametrize("arch", ["sm_75", "sm_80", "sm_90a", "sm_100a", "sm_120"])
def test_an_unprinted_descriptor_can_be_any_uniform_register(arch):
    patterns = [each for group in table_of(Arch.parse(arch)).by_mnemonic.values() for each in group]
    assert patterns
    assert all(each.descriptor.mask.bit_count() == 6 for each in patterns if each.descriptor)


def test_pointers_to_functions_that_would_move_are_refused():
    kernel = golden_kernel("diverge_function_pointers")
    with pytest.raises(warplens.InputError, match="calls through a pointer"):
        warplens.assemble(with_nops(editable(kernel)), image_of(kernel))


def test_a_hazard_is_refused_forced_or_repaired(tmp_path, capsys):
    listing, output = ROOT / "examples/scale.sass", tmp_path / "out.cubin"
    with pytest.raises(warplens.HazardError, match=r"scale.sass:20: missing-wait") as refusal:
        warplens.assemble(listing, SCALE, output)
    assert [finding.kind for finding in refusal.value.findings] == ["missing-wait"] * 3
    arguments = ("assemble", listing, "--into", SCALE, "-o", output)
    assert command(capsys, *arguments)[0] == 1
    assert not list(tmp_path.iterdir())
    status, printed, _ = command(capsys, *arguments, "--force", "--json")
    assert status == 0 and json.loads(printed)["findings"][0]["source"]["line"] == 20
    assert command(capsys, "check", output)[0] == 1
    assert command(capsys, *arguments, "--schedule")[0] == 0
    assert command(capsys, "check", output)[0] == 0
    assert command(capsys, "assemble", listing, "--into", SCALE, "-o", listing, "--schedule")[0] == 2


def test_older_architectures_are_refused():
    path = GOLDEN / "cubin/sm_70/apps_float.cubin"
    with pytest.raises(warplens.UnsupportedError, match="starts at sm_75"):
        warplens.assemble("Function : saxpy\nEXIT ;\n", path)


def test_a_damaged_original_is_bad_input():
    kernel = golden_kernel("diverge_jump_table")
    text, image = with_nops(editable(kernel)), image_of(kernel)
    chooser = np.random.default_rng(0)
    outcomes = set()
    for _ in range(60):
        damaged = np.frombuffer(image, np.uint8).copy()
        places = np.concatenate([chooser.integers(0, 12000, 6), chooser.integers(len(image) - 4000, len(image), 6)])
        damaged[places] = chooser.choice([0, 0x7F, 0xFF], len(places))
        try:
            outcomes.add(bool(warplens.assemble(text, damaged.tobytes()).cubin))
        except warplens.Error:
            outcomes.add(False)
    assert outcomes == {True, False}
