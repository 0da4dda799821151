"""Arguments mean what the user typed: each is converted where that is plain, and else refused."""

import copy
import re
import warnings

import ml_dtypes
import numpy as np
import pytest
from support import command
from support import quick_cuda as cuda

import warplens

f32, i32 = np.float32, np.int32
SOURCE = """
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
struct Gain { float value; };
struct Size { int rows, columns; };
struct Handle { float* data; };
struct Span { float* data; int count; };
struct Empty {};
struct Base { char tag; };
struct Mixed : Base { double weight; short steps[2]; Size size; Empty nothing; };
enum class Mode : short { one = 1 };
#define KERNEL(name, parameter, value) EXTERN __global__ void name(float* out, parameter) { *out = value; }
KERNEL(half_, __half x, x)
KERNEL(bf16, __nv_bfloat16 x, x)
KERNEL(e4m3, __nv_fp8_e4m3 x, float(x))
KERNEL(e5m2, __nv_fp8_e5m2 x, float(x))
KERNEL(gain, Gain x, x.value)
KERNEL(mode, Mode x, int(x))
KERNEL(single, float x, x)
KERNEL(vector, float2 x, x.x - x.y)
KERNEL(area, Size x, x.rows * x.columns)
KERNEL(constant, const __grid_constant__ Size x, x.rows * x.columns)
KERNEL(handle, Handle x, x.data[1])
KERNEL(span, Span x, x.data[x.count - 1]++)
KERNEL(functor, Empty x, 7)
KERNEL(mixed, Mixed x, x.tag + x.weight + x.steps[1] + x.size.columns)
KERNEL(table, float** x, x[0][0] + x[1][1]++)
KERNEL(small, const __nv_bfloat16* x, x[1])
"""


@pytest.fixture(scope="module", params=[("nvcc", ""), ("nvcc", 'extern "C"'), ("nvrtc", "")], ids=" ".join)
def module(request):
    compiler, linkage = request.param
    return warplens.loads(SOURCE, defines={"EXTERN": linkage}, compiler=compiler)


def result(kernel, argument):
    kernel(1, 1, (out := np.zeros(1, f32), argument))
    return out[0]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "argument", "expected"),
    [
        *((name, 2.5, 2.5) for name in ("half_", "bf16", "e4m3", "e5m2", "gain")),
        *((name, 3, 3) for name in ("half_", "bf16", "gain", "single")),
        ("bf16", np.float16(2.5), 2.5),
        ("bf16", ml_dtypes.bfloat16(2.5), 2.5),
        ("single", i32(3), 3),
        ("mode", 1, 1),
        ("vector", (5, 1.5), 3.5),
        ("vector", np.complex64(5 + 1.5j), 3.5),
        ("area", (30, 40), 1200),
        ("area", {"columns": 40, "rows": 30}, 1200),
        ("area", np.array((30, 40), "i4,i4"), 1200),
        ("constant", (30, 40), 1200),
        ("handle", np.array([1, 2], f32), 2),
        ("span", (np.array([1, 2, 3], f32), 3), 3),
        ("functor", (), 7),
        ("mixed", (1, 0.5, (10, 20), {"rows": 0, "columns": 300}), 321.5),
        ("table", [np.array([1], f32), np.array([0, 20], f32)], 21),
        ("small", np.array([1, 2.5], ml_dtypes.bfloat16), 2.5),
    ],
)
def test_plain_meanings(module, name, argument, expected):
    assert result(module[name], copy.deepcopy(argument)) == expected


@pytest.mark.parametrize(
    ("name", "argument", "message"),
    [
        ("vector", 2.5, "float2, of 8 bytes there; give its values as {x=0.0,y=0.0}"),
        ("vector", np.float64(2.5), "give its values as {x=0.0,y=0.0}"),
        ("area", np.array([30, 40], i32), "is a buffer, but area"),
        ("area", 3, "{rows=0,columns=0}"),
        ("area", (1, 2, 3), "a structure of 3 values"),
        ("area", {"rows": 1, "cols": 2}, "the fields rows, cols"),
        ("area", (1.5, 2), "argument 1.0 is 1.5, but the parameter is an integer"),
        ("span", np.zeros(3, f32), "{data=f32[N],count=0}"),
        ("e4m3", 1000.0, "not a float of 1 bytes"),
        ("gain", np.zeros(1, f32), "is a buffer"),
        ("small", [np.zeros(1, f32)], "is a list"),
    ],
)
def test_what_is_not_plain_is_refused_with_the_form_to_type(module, name, argument, message):
    with pytest.raises(warplens.InputError, match=re.escape(message)):
        result(module[name], argument)


def test_another_element_type_runs_with_a_warning(module):
    with pytest.warns(warplens.ArgumentWarning, match=r"argument 0 is a buffer of f64, but .* takes float\*"):
        module["single"](1, 1, (out := np.zeros(1), 2))
    assert out.view(f32)[0] == 2


@pytest.mark.filterwarnings("error")
def test_buffers_that_plainly_suit_get_no_warning():
    kernel = cuda("struct P { int a; float b; }; __global__ void k(unsigned*, void*, char*, float4*, bool*, P*) {}")
    kernel(1, 1, [np.zeros(4, dtype) for dtype in (i32, f32, f32, f32, bool, np.uint64)])


def test_a_cubin_without_debug_information_takes_typed_fields():
    image = cuda(
        "struct S { short a; float b; }; __global__ void k(float* o, S s) { *o = s.a + s.b; }"
    ).internal.info.image
    kernel = warplens.load(image)["k"]
    assert result(kernel, (np.int16(3), f32(0.5))) == 3.5
    for argument in (2.5, (3, 0.5)):
        with pytest.raises(warplens.InputError, match=re.escape("{i32:30,f32:2.5}")):
            result(kernel, argument)


def test_a_cubin_with_debug_information_knows_its_fields():
    text = 'struct S { short a; float b; }; extern "C" __global__ void k(float* o, S s) { *o = s.a + s.b; }'
    assert result(warplens.load(cuda(text, options=["-G"]).internal.info.image)["k"], (3, 0.5)) == 3.5


class Tensor:
    """Another library's, as DLPack shows it. `code` replaces the type's, as NumPy has no bf16 to export."""

    def __init__(self, array, code=None):
        self.array, self.code = array, code

    def __dlpack__(self, **options):
        from warplens.launch.arguments import dlpack

        capsule = self.array.__dlpack__(**options)
        if self.code:
            kind = dlpack._capsule_name(capsule)
            address = dlpack._capsule_pointer(capsule, kind)
            is_versioned = kind == b"dltensor_versioned"  # From NumPy 2.1 on.
            tensor = (
                dlpack._Versioned.from_address(address).tensor if is_versioned else dlpack._Tensor.from_address(address)
            )
            tensor.code = self.code
        return capsule


def test_tensors_are_used_in_place(module):
    out, halves = np.zeros(1, f32), np.array([1, 2.5], ml_dtypes.bfloat16)
    with warnings.catch_warnings(action="error"):
        module["small"](1, 1, (Tensor(out), Tensor(halves.view(np.uint16), code=4)))
    assert out == [2.5]
    with pytest.raises(warplens.InputError, match="not contiguous"):
        module["single"](1, 1, (Tensor(np.zeros(4, f32)[::2]), 1))
    out.flags.writeable = False
    with pytest.raises(warplens.InputError, match=r"read-?only"):
        module["single"](1, 1, (Tensor(out), 1))


@pytest.mark.parametrize(
    ("name", "argument", "shown"),
    [
        ("area", "{30,40}", "arg0 f32[1] = [1200.]"),
        ("area", "{columns=40, rows=30}", "[1200.]"),
        ("span", "{data=f32[3]={1,2,3},count=3}", "arg1.data f32[3] = [1., 2., 4.]"),
        ("mixed", "{1,0.5,{10,20},{0,300}}", "[321.5]"),
        ("table", "[f32[1]=1,f32[2]=20]", "arg1.1 f32[2] = [20., 21.]"),
        ("small", "bf16[2]=1,2.5", "[2.5]"),
        ("e5m2", "e5m2:1.5", "[1.5]"),
        ("small", "f16[2]=1", "warning: argument 1 is a buffer of f16"),
        ("area", "{30,40", "brackets do not match"),
        ("area", "{rows=30,40}", "every field named"),
        ("area", "{" * 99 + "}" * 99, "nested more than"),
    ],
)
def test_on_the_command_line(capsys, tmp_path, name, argument, shown):
    (tmp_path / "k.cu").write_text(SOURCE)
    _, out, errors = command(
        capsys, "run", tmp_path / "k.cu", "-DEXTERN=", "-k", name, "--block", 1, "f32[1]", argument
    )
    assert shown in out + errors
