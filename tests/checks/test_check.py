"""The static check: it finds every hazard that an edit makes, and none in what compilers emit."""

import json
import runpy
from dataclasses import replace

import pytest
from support import DATA, EDGES, GOLDEN, RECORDED, ROOT, cases, command, golden_kernel, golden_module, listing

import warplens
from harness import hazards, verify
from harness.spec import ARCHS
from warplens.analysis.facts import Facts
from warplens.checks.static import checker

MUTANTS = json.loads((GOLDEN / "mutants.json").read_text())
CUBINS = sorted((path.parent.name, path.stem) for path in (GOLDEN / "cubin").glob("*/*.cubin"))


def places(findings):
    return [(finding.kind, finding.address) for finding in findings]


@pytest.mark.slow
@pytest.mark.parametrize(("arch", "source"), CUBINS)
def test_compiled_code_has_no_finding(arch, source):
    assert [finding for kernel in golden_module(GOLDEN, source, arch).values() for finding in kernel.check()] == []


@pytest.mark.parametrize("mutant", MUTANTS, ids=lambda mutant: f"{mutant['case']}-{mutant['address']:x}")
def test_edits_recorded_on_an_h100(mutant):
    row = cases(GOLDEN)[mutant["case"]][0]
    image = hazards.patched(verify.cubin(GOLDEN, row["source"], "sm_90a").read_bytes(), mutant)
    assert (mutant["kind"], mutant["address"]) in places(warplens.load(image)[row["kernel"]].check())


def early_by_one_instruction(kernel):
    """The edits of `record hazards`, for any architecture: a wait, or stall cycles, move to the next instruction."""
    code, lines = kernel.internal.info.code.instructions, kernel.explain().instructions

    def edited(index, first, second):
        changed = [
            replace(i, control=i.control._replace(**c)) for i, c in zip(code[index:], (first, second), strict=False)
        ]
        return replace(kernel.internal.info.code, instructions=(*code[:index], *changed, *code[index + 2 :]))

    for index, line in enumerate(lines):
        if not line.text.startswith(("FADD", "FMUL", "FFMA")):
            continue
        before, own, after = (instruction.control for instruction in code[index - 1 : index + 2])
        if any(found.waiter == line.address for found in line.depends):
            yield (
                "missing-wait",
                line.address,
                edited(index, {"wait_mask": 0}, {"wait_mask": own.wait_mask | after.wait_mask}),
            )
        follows = any(found.producer == code[index - 1].address for found in line.depends)
        if follows and code[index - 1].text.startswith(("FADD", "FMUL", "FFMA")) and before.stall > 2:
            yield (
                "short-stall",
                line.address,
                edited(index - 1, {"stall": 1}, {"stall": min(own.stall + before.stall - 1, 15)}),
            )


@pytest.mark.slow
@pytest.mark.parametrize("arch", ARCHS)
def test_the_same_edits_on_every_architecture(arch):
    kinds = set()
    for name in sorted({mutant["case"] for mutant in MUTANTS}):
        kernel = golden_kernel(name, arch)
        for kind, address, code in early_by_one_instruction(kernel):
            assert (kind, address) in places(checker.check(kernel.internal.info, name, Facts(code))), name
            kinds.add(kind)
    assert kinds == {"missing-wait", "short-stall"}


LOADS = """
[B------:R-:W5:-:S01] LDG.E R4, [R2]
[B------:R-:W5:-:S01] LDG.E R5, [R2+0x4]
[B------:R-:W5:-:S02] LDG.E R6, [R2+0x8]
[B------:R-:W-:-:S05] DEPBAR.LE SB5, {}
[B------:R-:W-:-:S06] FADD R0, R4, R5
[B------:R-:W-:-:S15] EXIT"""


def test_a_depbar_that_allows_too_many():
    assert listing(LOADS.format("0x1"), "sm_52").check() == []
    [finding] = listing(LOADS.format("0x2"), "sm_52").check()
    assert finding.kind == "missing-wait" and finding.message.startswith("R5 is read before the LDG at 0x10")
    assert "DEPBAR.LE SB5, 0x1" in finding.remedy


@pytest.mark.parametrize(
    ("text", "address", "message"),
    [
        ("[B------:R0:W-:-:S02] STS [R0], R4\n[B------:R-:W-:-:S04] MOV R4, RZ", 0x10, "may still have to read it"),
        ("[B------:R-:W0:-:S02] LDS R4, [R0]\n[B------:R-:W-:-:S04] MOV R4, RZ", 0x10, "may still write it"),
        (
            "[B------:R-:W-:-:S04] FADD R5, R4, R5\n[B------:R-:W0:-:S02] LDS R4, [R0]\n"
            "[B------:R-:W-:-:S05] @P0 BRA 0x0",
            0x0,
            "R4 is read before",
        ),
        (
            "[B------:R-:W0:-:S02] LDS R4, [R0]\n[B------:R-:W-:-:S05] @P0 BRA 0x30\n[B0-----:R-:W-:-:S01] NOP\n"
            "[B------:R-:W-:-:S04] FADD R5, R4, R5",
            0x30,
            "R4 is read before",
        ),
    ],
)
def test_overwrites_loops_and_branches(text, address, message):
    [finding] = listing(text).check()
    assert (finding.kind, finding.address) == ("missing-wait", address) and message in finding.message


def test_a_short_stall_says_where_its_latency_comes_from():
    text = "[B------:R-:W-:-:S02] FMUL R0, R2, R3\n[B------:R-:W-:-:S04] FADD R4, R0, R0"
    assert "needs 4 (measured on an H100)" in listing(text).check()[0].message
    assert "needs 4 (from what the compiler emits for sm_80)" in listing(text, "sm_80").check()[0].message


@pytest.mark.parametrize("arch", ["sm_80", "sm_90", "sm_120"])
def test_lost_carry_in_cuda(arch):
    module = warplens.load(DATA / "faults.cu", arch)
    [finding] = [finding for kernel in module.values() for finding in kernel.check()]
    assert (finding.kind, finding.kernel, finding.source.line) == ("lost-carry", "split_blocks_bad", 16)


PTX = """.version 8.0
.target sm_80
.address_size 64
.entry k(.param .u64 p) {{
  .reg .b32 a, b; .reg .b64 q; .reg .pred skip;
  ld.param.u64 q, [p];
  ld.global.v2.u32 {{a, b}}, [q];
  setp.eq.u32 skip, a, 7;
  {}
  add.cc.u32 a, a, b;
over:
  addc.u32 b, b, b;
  st.global.v2.u32 [q], {{a, b}};
  ret;
}}"""


def test_lost_carry_on_one_path_of_ptx():
    assert warplens.loads(PTX.format(""))["k"].check() == []
    [finding] = warplens.loads(PTX.format("@skip bra over;"))["k"].check()
    assert (finding.kind, finding.source.line) == ("lost-carry", 12)


def test_what_comes_from_outside_a_fragment_is_no_finding():
    kernel = listing("/*0100*/ IADD3.X R0, R2, R3, RZ, P0, !PT ;\n/*0110*/ FROB R4, R0 ;\n/*0120*/ MOV R5, R4 ;")
    assert kernel.check() == []
    assert all(found.outside for found in kernel.explain().instructions[0].depends)
    assert "2 of 3 instructions analysed (not modelled: FROB)" in str(kernel.explain())


def test_command(capsys):
    status, out, _ = command(capsys, "check", ROOT / "examples/carry.cu", "--json")
    [finding] = json.loads(out)["findings"]
    assert (status, finding["kind"], finding["kernel"]) == (1, "lost-carry", "split")
    assert command(capsys, "check", ROOT / "examples/carry.cu", "-k", "joined")[0] == 0


REUSE = runpy.run_path(str(EDGES / "probes/reuse.py"))["SEQUENCES"]


@pytest.mark.parametrize("name", REUSE)
def test_a_kept_operand_is_stale_where_an_h100_read_the_old_value(name):
    [value] = json.loads((EDGES / "probes/reuse.json").read_text())["values"][name]
    rows = (
        f"[B------:R-:W-:{'Y' if line[:2] == 'Y ' else '-'}:S08] {line.removeprefix('Y ')} ;" for line in REUSE[name]
    )
    kinds = [finding.kind for finding in listing("\n".join(rows)).check()]
    assert kinds == ["stale-reuse"] * (value == 1)


LOST_PREDICATES = json.loads((RECORDED / "edited/predicates.json").read_text())["lost_after_cycles"]


@pytest.mark.parametrize("follower", LOST_PREDICATES)
def test_a_stall_is_short_where_a_gpu_lost_a_predicate(follower):
    found = {
        cycles: listing(hazards.PREDICATE_PROBE.format(cycles=cycles, follower=follower)).check()
        for cycles in hazards.PROBE_CYCLES
    }
    assert [cycles for cycles, findings in found.items() if findings] == LOST_PREDICATES[follower]
    assert all("outside its mask" in finding.message for findings in found.values() for finding in findings)


@pytest.mark.parametrize(("stall", "kinds"), [(5, ["short-stall"]), (6, [])])
def test_a_barrier_takes_some_cycles_to_block(stall, kinds):
    text = f"[B------:R-:W-:-:S0{stall}] BAR.SYNC.DEFER_BLOCKING 0x0 ;\n[B------:R-:W0:-:S01] LDS R0, [R2] ;"
    assert [finding.kind for finding in listing(text).check()] == kinds


@pytest.mark.parametrize(("stall", "kinds"), [(1, ["missing-wait"]), (2, [])])
def test_a_wait_that_comes_at_once_covers_nothing_later(stall, kinds):
    text = f"""
    [B------:R-:W0:-:S0{stall}] LDS R0, [R2] ;
    [B0-----:R-:W-:-:S04] NOP ;
    [B------:R-:W-:-:S04] FADD R4, R0, R0 ;"""
    assert [finding.kind for finding in listing(text).check()] == kinds


def test_sarif_has_relative_uris_and_fingerprints_that_outlast_an_edit(capsys, tmp_path, monkeypatch):
    def result(folder, text):
        (source := tmp_path / "src" / "my kernel#1.cu").write_text(text)
        monkeypatch.chdir(folder)
        command(capsys, "check", source, "--block", 2, "--sarif", tmp_path / "log", "--", "i32[1]")
        [run] = json.loads((tmp_path / "log").read_text())["runs"]
        place = run["results"][0]["locations"][0]["physicalLocation"]["artifactLocation"]
        assert run["originalUriBaseIds"][place["uriBaseId"]]["uri"] + place["uri"] == source.as_uri()
        [(version, fingerprint)] = run["results"][0]["partialFingerprints"].items()
        assert version == "warplens/v2"
        return place["uri"], fingerprint

    for name in ("src", "elsewhere"):
        (tmp_path / name).mkdir()
    kernel = "__global__ void k(int* p) {{\n{}*p = threadIdx.x;\n}}"
    inside, before = result(tmp_path, kernel.format(""))
    outside, after = result(tmp_path / "elsewhere", kernel.format("__nanosleep(9);\n  "))
    assert (inside, outside, before) == ("src/my%20kernel%231.cu", "my%20kernel%231.cu", after)
