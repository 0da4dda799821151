"""One kernel, in the forms that people bring and as they really arrive."""

import html
import random
import re
import shutil
import subprocess

import numpy as np
import pytest
from support import DATA, GOLDEN, command, listing, need

import warplens
from warplens.program.arch import Arch
from warplens.readers.text import decode
from warplens.readers.toolchain import tools

FORMS = DATA / "forms"
LISTINGS = sorted(path for path in FORMS.iterdir() if path.suffix in (".txt", ".md", ".csv", ".cuasm"))
EDITABLE = (FORMS / "control_prefixes.cuasm").read_text()


def scales(module):
    kernel = module["scale"] if "scale" in module else module.values()[0]
    kernel(2, 64, (np.arange(100, dtype=np.float32), out := np.zeros(100, np.float32), 2.0, 100))
    return out.tolist() == list(range(0, 300, 3))


def each_line(change):
    return lambda text: "\n".join(change(number, line) for number, line in enumerate(text.split("\n"), 1)).encode()


SAVED_AGAIN = {
    "utf-16-be": lambda text: text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "bom and crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "cp1252 with non-breaking spaces": lambda text: text.replace(" ", "\u00a0").encode("cp1252", "replace"),
    "squeezed": each_line(lambda _, line: " ".join(line.split())),
    "tabs": lambda text: re.sub(" {2,}", "\t", text).encode(),
    "double spaced": lambda text: text.replace("\n", "  \n\n").encode(),
    "html": lambda text: f"<pre>{html.escape(text).replace(' ', '&nbsp;')}</pre>".encode(),
    "quoted": each_line(lambda _, line: f"> > {line}"),
    "numbered": each_line(lambda number, line: f"{number:6}\t{line}"),
    "fenced": lambda text: f"Why is this slow?\n\n```\n{text}\n```\nThanks".encode(),
    "# for @": lambda text: re.sub(r"@(?=!?U?P\d)", "#", text).encode(),
}


@pytest.mark.parametrize("path", sorted(FORMS.iterdir()), ids=lambda path: path.name)
def test_every_form_runs_whatever_its_name(path, tmp_path):
    assert scales(warplens.load(shutil.copy(path, tmp_path / "input.dat")))


@pytest.mark.parametrize("way", SAVED_AGAIN)
@pytest.mark.parametrize("path", LISTINGS, ids=lambda path: path.name)
def test_listings_saved_again_read_the_same(path, way):
    def read(module):
        return [(k.name, k.arch, k.internal.info.code.instructions) for k in module.values()]

    text = decode(path.read_bytes()).replace("\r", "")
    assert read(warplens.load(SAVED_AGAIN[way](text))) == read(warplens.load(path))


def test_lines_out_of_order():
    title, *lines = EDITABLE.splitlines()
    random.Random(0).shuffle(lines)
    assert scales(warplens.loads("\n".join([title, *lines])))


def test_archives_and_folders(tmp_path):
    (tmp_path / "cache/ABC").mkdir(parents=True)
    shutil.copy(FORMS / "sm86.cubin", tmp_path / "cache/ABC/kernel.cubin")
    assert scales(warplens.load(tmp_path / "cache"))
    if not shutil.which("ar"):
        pytest.skip("needs ar")
    subprocess.run(["ar", "rc", tmp_path / "lib.a", FORMS / "compressed.o"], check=True)
    assert scales(warplens.load(tmp_path / "lib.a"))


@pytest.mark.parametrize("arch", ["sm_52", "sm_86"])
@pytest.mark.parametrize(("first", "mask"), [(1, "02x"), (0, "02d")], ids=["maxas", "TuringAs"])
def test_short_control_codes(arch, first, mask):
    need(tools.nvdisasm, Arch.parse(arch))
    kernel = warplens.load(GOLDEN / f"cubin/{arch}/apps_float.cubin")["sgemm_registers"]
    words = [instruction.control for instruction in kernel.internal.info.code.instructions]
    codes = (
        f"{format(w.wait_mask, mask) if w.wait_mask else '--'}:"
        + "".join(f"{'-' if b is None else b + first}:" for b in (w.read_scoreboard, w.write_scoreboard))
        + f"{'Y' if w.yields else '-'}:{w.stall:x}"
        for w in words
    )
    text = re.sub(r"  \[B.*?\]  /\*\w+\*/", lambda found: next(codes), kernel.explain().editable())
    assert [instruction.control for instruction in listing(text, None).internal.info.code.instructions] == words


def test_a_line_can_be_put_into_an_editable_listing():
    extra = "[B------:R-:W-:-:S06] FADD R7, R7, RZ ;\n"
    text = warplens.loads(EDITABLE).values()[0].explain().editable()
    module = warplens.loads(re.sub(r"(?m)^(?=.*@!P0 BRA)", extra, text))
    assert scales(module) and module.values()[0].check() == []
    with_addresses = warplens.loads(EDITABLE.replace("  [B------:R-:W2", extra + "  [B------:R-:W2", 1))
    assert scales(with_addresses)
    with pytest.raises(warplens.InputError, match=r"line 2: `BRX R2 -0x10` counts on the listing's addresses"):
        warplens.loads(f"Function : k\n[B------:R-:W-:-:S06] /*0000*/ BRX R2 -0x10 ;\n{extra}", "sm_90")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (EDITABLE.replace("LDG.E R2, [R2.64]", "LDG.E R2, [R2.64"), "line 11: can't read"),
        (EDITABLE.replace("[B--2---:R-:W-:Y:S04]", "[B--2---:R-:W9:Y:S04]"), "line 17: can't read the control word"),
        ("<regs>\n0 : tmp\n</regs>\n--:-:-:-:2 MOV tmp, 1;", "assemble it first"),
        ("MOV R2, c[0x0][0x160];\nFADD R2, R2, R2;", "say which with --arch"),
        ("Nothing but words.", "found no instructions"),
    ],
)
def test_what_cannot_be_read_is_named(text, message):
    with pytest.raises(warplens.InputError, match=re.escape(message)):
        warplens.loads(text)


def test_constant_data_must_be_supplied(capsys, tmp_path):
    (tmp_path / "k.sass").write_text("FADD R0, R1, c[0x3][0x4];")
    run = ("run", tmp_path / "k.sass", "--set", "R1=1.0", "--json")
    status, _, errors = command(capsys, *run)
    assert status == 2 and "--constant 3=FILE" in errors
    assert f'"R0": [{np.float32(3.5).view(np.uint32)}]' in command(capsys, *run, "--constant", "3=f32[2]=0,2.5")[1]


def test_a_fragment_takes_buffers_and_a_value_for_each_lane():
    kernel = listing("IMAD.WIDE R2, R0, 0x4, R2\nLDG.E R4, [R2.64]\nISETP.GT.AND P0, PT, R4, 0xa, PT")
    ends = kernel(1, 3, registers={"R0": [2, 0, 1], "R2": np.array([10, 20, 30], np.int32)})
    assert (ends["R4"].tolist(), ends["P0"].tolist()) == ([30, 10, 20], [True, False, True])


@pytest.mark.parametrize(("operand", "result"), [("R2.NEG", 3.0), ("-R2.NEG", 7.0)])
def test_a_sign_may_be_a_suffix(operand, result):
    registers = listing(f"FADD R0, R1, {operand} ;", "sm_52")(1, 1, registers={"R1": 5.0, "R2": 2.0})
    assert registers["R0"].view(np.float32) == [result]
