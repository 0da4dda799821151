"""An instruction says everything about itself in its definition."""

import ast
import inspect
import itertools
import subprocess
import sys

import pytest
from support import DATA, EDGES, GOLDEN, HOPPER, ROOT, golden_kernel, listing, need

import warplens
from warplens.analysis.reading.slots import ConstantSlots
from warplens.ir.effects import Semantics
from warplens.ir.verifier import verify
from warplens.isa import Unit, definition_of, definitions, lift, unit_of
from warplens.isa.modifiers import glossary, meanings, suffix_meaning
from warplens.isa.operation import Operation
from warplens.isa.registry import instruction
from warplens.program.arch import Arch
from warplens.program.instruction import ControlWord
from warplens.program.module import KernelInfo
from warplens.readers.toolchain import tools
from warplens.timing import costs
from warplens.views.reading.lines import computes


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["sm_35", "sm_52", "sm_70", "sm_90a", "sm_120"])
def test_every_recorded_form_verifies_and_is_explained(arch, monkeypatch):
    if arch == "sm_35":
        paths = list((DATA / "kepler").glob("*.sass"))
    else:
        need(tools.nvdisasm, Arch.parse(arch))
        paths = [path for folder in (GOLDEN, EDGES, HOPPER) for path in (folder / "cubin" / arch).glob("*.cubin")]
    codes = [kernel.internal.info.code for path in paths for kernel in warplens.load(path).values()]
    # Forms that differ only in their registers' numbers are alike.
    kinds = {
        (each.form.opcode, each.form.modifiers, *map(type, each.form.operands), not each.form.guard): (each, code.arch)
        for code in codes
        for each in code.instructions
    }
    modelled = [pair for pair in kinds.values() if isinstance(lift(*pair), Semantics)]
    assert len(modelled) > 50
    offered = {}
    for name in ("which", "choose", "allow"):
        monkeypatch.setattr(Operation, name, noting(getattr(Operation, name), offered))
    for each, its_arch in modelled:
        meaning = lift(each, its_arch)
        verify(meaning)
        definition = definition_of(each.form.opcode, its_arch)
        definition.define(Operation(each, its_arch))
        text = computes(each, its_arch, ConstantSlots(KernelInfo("k", "k", its_arch, None, its_arch.parameter_base)))
        assert text or not meaning.writes, each.text
        assert all(suffix_meaning(suffix) for operand in each.form.operands for suffix in operand.suffixes), each.text
    unexplained = {
        (definition.define.__name__, modifier)
        for definition, modifiers in offered.items()
        for modifier in modifiers
        if not meanings(definition, [modifier])[0]
    }
    assert len(offered) > 30 and not unexplained


def noting(method, offered):
    """Wrap a method of `Operation`, so that it notes in `offered` every modifier that a definition would accept."""

    def noted(op, *arguments):
        modifiers = arguments[0] if method.__name__ == "choose" else arguments
        offered.setdefault(definition_of(op.opcode, op.arch), set()).update(modifiers)
        return method(op, *arguments)

    return noted


def test_the_glossary_has_only_definitions_that_exist():
    names = {definition.define.__name__ for some in definitions().values() for definition in some}
    assert glossary().keys() - names == {"everywhere", "suffixes", "groups"}


def test_an_opcode_has_one_definition_on_each_architecture():
    for opcode, some in definitions().items():
        in_order = sorted(some, key=lambda definition: definition.since)
        assert all(older.until <= newer.since for older, newer in itertools.pairwise(in_order)), opcode


def test_a_unit_is_never_guessed():
    assert inspect.signature(instruction).parameters["unit"].default is inspect.Parameter.empty
    [unknown, _] = listing("UFROB UR4, UR5 ;\nEXIT ;").internal.info.code.instructions
    assert unit_of(unknown.form, Arch(90)) is Unit.UNKNOWN


@pytest.mark.parametrize(
    ("text", "arch", "unit"),
    [
        ("IMAD R0, R1, R2, R3", 90, Unit.MULTIPLY),
        ("IMAD.WIDE R0, R1, R2, R4", 90, Unit.WIDE_MULTIPLY),
        ("IMAD R0, R1, R2, R3", 52, Unit.TRANSCENDENTAL),
        ("UIMAD UR4, UR5, UR6, UR7", 90, Unit.UNIFORM),
        ("LDS R0, [R1]", 90, Unit.SHARED),
    ],
)
def test_a_unit_may_depend_on_the_form_and_the_architecture(text, arch, unit):
    assert listing(f"{text} ;\nEXIT ;", f"sm_{arch}").internal.facts.units[0] is unit


def test_the_timing_model_knows_every_unit():
    assert set(costs._UNITS) == set(Unit)


def test_no_later_layer_names_an_opcode():
    """Readers come before `isa`, and know some by sight to tell a listing's dialect."""
    opcodes = set(definitions())
    for path in (ROOT / "src/warplens").rglob("*.py"):
        if not {"isa", "readers"} & set(path.parts):
            strings = {node.value for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Constant)}
            # POPC and SYNCS are also modifiers, and LD is cuBLASLt's name for a leading dimension.
            assert strings & opcodes <= ({"LD"} if "libraries" in path.parts else {"POPC", "SYNCS"}), path


def test_an_instruction_keeps_its_encoding_and_its_reuse_flags():
    instructions = golden_kernel("apps_sgemm_tiled").internal.info.code.instructions
    image = golden_kernel("apps_sgemm_tiled").internal.info.image
    assert b"".join(each.encoding.to_bytes(16, "little") for each in instructions) in image
    assert all(ControlWord.decode(each.encoding >> 105) == each.control for each in instructions)
    [pasted, _] = listing("FFMA R0, R1.reuse, R2, -R3.reuse ;\nEXIT ;").internal.info.code.instructions
    assert (pasted.reuse, pasted.encoding) == ((1, 3), None)


def test_an_older_encoding_is_one_word():
    info = golden_kernel("apps_sgemm_tiled", "sm_52").internal.info
    assert b"".join(each.encoding.to_bytes(8, "little") for each in info.code.instructions[:3]) in info.image


def test_the_reference_is_up_to_date():
    subprocess.run([sys.executable, "-m", "tools", "generate", "reference", "--check"], cwd=ROOT, check=True)
