"""The generated declarations against the installed headers, and the definitions against the declarations."""

import ctypes
import inspect
import re
import shutil
import subprocess

import pytest
from support import ROOT, TOOLKIT

from warplens.dropin import abi, calls, capture_rules, interfaces
from warplens.dropin.abi import flags, libraries
from warplens.dropin.loading import machine_code
from warplens.dropin.model.streams import Stream

for _symbol in {abi.library_of(symbol).name: symbol for symbol in abi.FUNCTIONS}.values():
    interfaces.define_for(_symbol)


def test_every_structure_has_its_declared_size():
    """One with bit fields or its own alignment would not, and none of those is used."""
    wrong = {name for name, (_, size, *_) in abi.STRUCTURES.items() if ctypes.sizeof(abi.ctype(name)) != size}
    of_cupti = {"CUpti_Activity", "CUpti_ActivityKernel10.cacheConfig.config", "CUpti_ActivityPCSamplingConfig"}
    assert wrong <= {"CUtensorMap_st", *of_cupti}


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_a_compiler_agrees_on_layouts_and_constants():
    headers = "".join(path.read_text() for path in (TOOLKIT / "include").glob("[cdts]*[as].h"))
    words = set(re.findall(r"\w+", headers))
    words.discard("CU_LAUNCH_ATTRIBUTE_MAX")  # The header keeps it to itself.
    claims = [f"(long long){name} == {value}" for name, value in abi.CONSTANTS.items() if name in words]
    for name in words & set(abi.STRUCTURES):
        if name.startswith(("CU", "cuda")) and "_v1_" not in name:
            layout = abi.ctype(name)
            fields = (field for field in layout.declared if not field.startswith("_"))
            claims += [f"offsetof({name}, {field}) == {getattr(layout, field).offset}" for field in fields]
    assert len(claims) > 2000
    source = "#include <cuda.h>\n#include <cuda_runtime_api.h>\n#include <library_types.h>\n"
    source += "".join(f"static_assert({claim});\n" for claim in claims)
    line = ["g++", "-std=c++17", "-fsyntax-only", "-w", f"-I{TOOLKIT}/include", "-xc++", "-"]
    done = subprocess.run(line, input=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[:2000]


def test_every_constant_in_the_source_is_declared():
    source = "".join(path.read_text() for path in (ROOT / "src/warplens/dropin").rglob("*.py"))
    assert set(re.findall(r"\bC\.(\w+)", source)) - set(abi.CONSTANTS) == set()


def test_the_tables_of_rules_name_what_the_headers_declare():
    """A misspelt name would be a rule that never applies."""
    served = {symbol: abi.signature(symbol) for symbol in calls.DEFINITIONS}
    parameters = {f"{abi.plain_name(symbol)}.{name}" for symbol, each in served.items() for name in each.names}
    fields = {f"{name}.{field.split()[1]}" for name, entry in abi.STRUCTURES.items() for field in entry[2:]}
    assert {*flags.ALLOWED_BITS, *flags.UNCHECKED} - parameters - fields == set()
    assert {*flags.STATUSES, *flags.PASSED_ON, *flags.PASSED_ON.values()} <= set(abi.ENUMERATIONS)
    assert (capture_rules.UNSAFE | capture_rules.NOT_CAPTURABLE) - set(map(abi.plain_name, served)) == set()
    for library in libraries.ALL:
        assert {*library.statuses, *library.statuses.values(), library.failure_status} - {""} <= set(abi.CONSTANTS)


def test_every_parameter_of_flags_has_a_check_or_is_known_to_take_anything():
    unchecked = set()
    for symbol, definition in calls.DEFINITIONS.items():
        if not abi.library_of(symbol).is_stand_in:
            signature = abi.signature(symbol)
            checked = dict(calls.argument_checks(symbol, definition.function))
            for position, (name, type) in enumerate(zip(signature.names, signature.parameters, strict=True)):
                is_choice = "flag" in name.lower() or name in abi.ENUMERATED.get(symbol, ())
                if is_choice and not type.startswith("*") and position not in checked:
                    unchecked.add(f"{abi.plain_name(symbol)}.{name}")
    assert unchecked <= flags.UNCHECKED


def test_no_definition_drops_an_argument_or_a_stream():
    for symbol, definition in calls.DEFINITIONS.items():
        signature = abi.signature(symbol)
        types = ["hidden"] * (signature.result in abi.STRUCTURES) + signature.parameters
        assert calls.takes(definition.function, len(types)), symbol
        for type, parameter in zip(types, inspect.signature(definition.function).parameters.values(), strict=False):
            if parameter.annotation is Stream:
                assert type == "*CUstream_st", symbol
            elif type == "*CUstream_st":
                assert parameter.name in ("stream", "handle"), symbol


def test_the_dispatcher_passes_on_every_argument():
    registers = {"f32": 1, "f64": 1, "float2": 1, "double2": 2}
    for symbol in calls.DEFINITIONS:
        types = abi.signature(symbol).parameters
        assert sum(registers.get(type, 0) for type in types) <= machine_code.FLOAT_REGISTERS, symbol
        assert len(types) <= machine_code.ARGUMENT_WORDS, symbol


@pytest.mark.parametrize(
    ("symbol", "is_served"),
    [
        ("cuCtxDestroy", True),
        ("cuStreamGetCaptureInfo", True),
        ("cublasSgemm_v2_64", True),
        ("cuMemAlloc", False),
        ("cuMemGetInfo", False),
    ],
)
def test_another_version_is_served_only_if_its_parameters_fit(symbol, is_served):
    assert bool(calls.definition_of(symbol)) == is_served
