"""What docs/api.md promises of modules, kernels and their verbs."""

import re

import numpy as np
import pytest
from support import DATA, ROOT

import warplens
from warplens.api.launch_options import LaunchOptions

MANUAL = (ROOT / "docs/api.md").read_text()
SOURCE = """
__device__ int calls;
namespace maths { __global__ void scale(float* y, float a) { y[threadIdx.x] *= a * FACTOR; } }
__global__ void count() { atomicAdd(&calls, 1); }
__global__ void dynamic_bytes(unsigned* out) { asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(*out)); }
__global__ void greet() { printf("thread %d\\n", threadIdx.x); }
__global__ void collide(int* out) { *out = threadIdx.x; }
template <class T> __global__ void fill(T* out) { *out = 7; }
"""
VERBS = ["__call__", "check", "stats", "trace", "time", "debug", "report"]


@pytest.fixture(scope="module")
def module():
    return warplens.loads("#include <cstdio>" + SOURCE, "sm_90a", defines={"FACTOR": 2})


def test_the_manual_names_every_export_and_launch_keyword():
    assert [name for name in warplens.__all__ if getattr(warplens, name) and name.lower() not in MANUAL.lower()] == []
    table = MANUAL[MANUAL.index("| Keyword |") : MANUAL.index("## Arguments")]
    assert set(re.findall(r"^\| `(\w+)`", table, re.MULTILINE)) == set(LaunchOptions.__annotations__)


def test_a_kernel_is_found_by_any_of_its_names(module):
    kernel = module["scale"]
    assert module["maths::scale"] is module[kernel.symbol] is kernel and kernel in module.values()
    assert (kernel.name, kernel.short_name, kernel.symbol) == ("maths::scale", "maths::scale", "_ZN5maths5scaleEPff")
    assert (kernel.signature, kernel.arch, module.archs) == ("maths::scale(float*, float)", "sm_90a", ["sm_90a"])
    assert kernel.registers > 0 and (kernel.shared_bytes, kernel.stack_bytes) == (0, 0)
    assert "count" in module.kernels
    with pytest.raises(warplens.InputError, match="no kernel 'scael'; this input has maths::scale"):
        module["scael"]


def test_a_template_is_instantiated_by_name(module):
    module["fill<short>"](1, 1, [out := np.zeros(1, np.int16)])
    assert out[0] == 7


def test_a_path_and_its_bytes_load_alike():
    path = DATA / "forms/two_archs.fatbin"
    by_path, by_bytes = warplens.load(path), warplens.load(path.read_bytes(), arch="sm_75")
    assert sorted(by_path.kernels) == sorted(by_bytes.kernels) and by_path.archs == ["sm_75", "sm_90"]
    assert "using sm_90" in by_path.notes[0] and by_bytes["scale"].arch == "sm_75"


@pytest.mark.parametrize(
    ("load", "given", "hint"),
    [(warplens.load, "a\nb", "give text to loads"), (warplens.loads, b"a", "give bytes"), (warplens.load, 3, "a path")],
)
def test_the_wrong_kind_of_input_is_refused(load, given, hint):
    with pytest.raises(warplens.InputError, match=hint):
        load(given)


def test_a_variable_keeps_its_value_between_launches(module):
    module.variable("calls", np.int32)[0] = 100
    for _ in range(2):
        module["count"]((2, 3), (4, 1, 2))
    assert module.variable("calls", np.int32).tolist() == [196]


@pytest.mark.parametrize("verb", ["__call__", "check", "stats", "trace", "time", "report"])
def test_every_verb_takes_launch_options_by_name_or_by_position(module, verb):
    launch = getattr(module["dynamic_bytes"], verb)
    first, second = np.zeros((2, 1), np.uint32)
    launch(1, 1, [first], shared_mem=48, threads=1)
    launch(1, 1, [second], 96, False, 1)
    assert (first[0], second[0]) == (48, 96)


@pytest.mark.parametrize("verb", VERBS)
@pytest.mark.parametrize(
    ("more", "options", "message"),
    [
        ((), {"sharedmem": 4}, "no keyword 'sharedmem'; did you mean 'shared_mem'"),
        ((), {"addresses": {}}, "no keyword 'addresses'"),
        ((4,), {"shared_mem": 4}, "both by position and by name"),
        ((0, False, 1, 5), {}, "give the rest by name"),
    ],
)
def test_every_verb_refuses_bad_launch_options(module, verb, more, options, message):
    with pytest.raises(warplens.InputError, match=message):
        getattr(module["count"], verb)(1, 1, [], *more, **options)


@pytest.mark.parametrize("verb", ["check", "report"])
def test_an_unknown_keyword_is_refused_without_a_launch_too(module, verb):
    with pytest.raises(warplens.InputError, match="no keyword 'colour'"):
        getattr(module["count"], verb)(colour=1)


def test_output_and_progress_are_called(module):
    printed, progress = [], []
    module["greet"](1, 2, output=printed.append, progress=lambda *counts: progress.append(counts))
    assert "".join(printed) == "thread 0\nthread 1\n" and progress[-1][:2] == (1, 1)


def test_a_fragment_returns_its_registers():
    [kernel] = warplens.loads("IADD3 R0, R4, 0x5, RZ ;", "sm_90").values()
    assert kernel(1, 2, registers={"R4": [1, 2]})["R0"].tolist() == [6, 7]


def test_a_fault_says_what_happened_and_where(module):
    with pytest.raises(warplens.KernelFault) as raised:
        module["scale"](1, 4, [np.ones(3, np.float32), 1.0])
    fault = raised.value
    assert (fault.kind, fault.block, fault.thread) == ("out-of-bounds", (0, 0, 0), (3, 0, 0))
    assert "LDG" in next(line.text for line in module["scale"].explain().instructions if line.address == fault.address)
    with pytest.raises(warplens.Error, match="budget"):
        module["count"](1, 32, max_instructions=1)


def test_a_buffer_of_another_type_runs_with_a_warning(module):
    with pytest.warns(warplens.ArgumentWarning):
        module["scale"](1, 1, [np.ones(1, np.int32), 1.0])


def test_check_returns_findings_and_can_suppress_them(module):
    kernel, out = module["collide"], np.zeros(1, np.int32)
    assert kernel.check() == module.check() == []
    [finding] = kernel.check(1, 64, [out])
    assert isinstance(finding, warplens.Finding) and "race" in finding.kind and finding.kernel == "collide"
    assert kernel.check(1, 64, [out], suppress=[finding.kind]) == []


def test_the_observing_verbs_agree_about_one_launch(module):
    kernel, y = module["scale"], np.ones(32, np.float32)
    trace = kernel.trace(1, 32, [y, 1.5])
    assert len(trace) == kernel.stats(1, 32, [y, 1.0]).warp_instructions < kernel.time(1, 32, [y, 1.0]).cycles
    assert y.tolist() == [12.0] * 32
    assert kernel.debug(1, 32, [y, 1.0]).current.address == trace[0].address == 0
    assert kernel.trace(1, 32, [y, 1.0], max_steps=2).omitted == len(trace) - 2
    assert "<iframe" in trace._repr_html_()


def test_an_explanation_has_its_parts(module):
    explanation = module["scale"].explain(block=64)
    store = next(line.address for line in explanation.instructions if "STG" in line.text)
    assert explanation.occupancy.blocks == 32 and "scale" in explanation.pseudocode()
    assert explanation.computes(store) in explanation.why(store)
    assert len(explanation.as_dict()["instructions"]) == len(explanation.instructions)


def test_an_edited_listing_assembles_and_a_hazard_is_refused(tmp_path):
    original = DATA / "forms/sm86.cubin"
    listing = warplens.load(original)["scale"].explain().editable()
    result = warplens.assemble(listing, original, tmp_path / "new.cubin")
    assert result.cubin == (tmp_path / "new.cubin").read_bytes() and not result.findings
    unguarded = re.sub(r"\[B[-\d]{6}", "[B------", listing)
    with pytest.raises(warplens.HazardError) as raised:
        warplens.assemble(unguarded, original)
    assert raised.value.findings == warplens.assemble(unguarded, original, force=True).findings != []
