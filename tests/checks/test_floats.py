"""`--floats` names the line at which a stored NaN or infinity was born, and is quiet about any other."""

import functools
import itertools
import re
import shlex

import numpy as np
import pytest
from numpy import inf, nan
from oracle import grids
from scipy import special
from support import DATA, command

import warplens
from warplens.codegen.variants import Tier


@functools.cache
def module(name):
    return warplens.load(DATA / name, arch="sm_90a")


def marked_line(name, kernel, mark="born"):
    """Return the first line with a mark, from a kernel's definition on."""
    text = (DATA / name).read_text()
    return text[: text.index(f"// {mark}", text.index(kernel))].count("\n") + 1


def of_floats(found):
    return [each for each in found if each.kind in ("nan", "overflow")]


def check(name, x, y, dtype=np.float32, threads=64):
    """Check a kernel of floats.cu, in which thread 5 has `x` and `y`, and the others have ones."""
    arrays = np.ones((3, 128), dtype)
    arrays[0], arrays[1:, 5] = 0, (x, y)
    return of_floats(module("floats.cu")[name].check(1, threads, [each.copy() for each in arrays], floats=True))


def kernels(prefix):
    return re.findall(rf"KERNEL\(({prefix}\w+)", (DATA / "floats.cu").read_text())


@pytest.mark.parametrize("name", [*kernels("through_"), "warpgroup"])
def test_a_nan_is_traced_to_its_birth_but_an_input_is_quiet(name):
    threads = 128 if name == "warpgroup" else 64
    [found] = check(name, 0, 0, threads=threads)
    assert (found.kind, found.source.line) == ("nan", marked_line("floats.cu", f"({name},"))
    assert "0/0" in found.message and (found.thread == (5, 0, 0) or name == "through_local")
    assert not check(name, nan, 1, threads=threads)


@pytest.mark.parametrize("name", kernels("dropped_"))
def test_a_value_that_is_not_stored_is_quiet(name):
    assert not check(name, 0, 0)


@pytest.mark.parametrize(
    ("name", "dtype", "x", "type"),
    [
        ("in_an_atomic", np.float32, 3e38, "f32"),
        ("in_a_double_atomic", np.float64, 1e308, "f64"),
        ("in_a_half_atomic", np.float16, 40000, "f16"),
        ("in_packed_halves", np.float16, 40000, "f16"),
        ("in_a_bfloat", np.float32, 3.4e38, "bf16"),
        ("in_a_narrowed_double", np.float64, 1e39, "f32"),
        ("in_a_converted_integer", np.float32, 70000, "f16"),
        ("in_a_product", np.float16, 40000, "f16"),
    ],
)
def test_an_overflow_names_its_type(name, dtype, x, type):
    def overflows(x):
        arrays = [np.zeros(128, dtype), np.full(128, x, dtype), np.ones(128, dtype)]
        return of_floats(module("floats.cu")[name].check(1, 64, arrays, floats=True))

    [found] = overflows(x)
    assert (found.kind, found.source.line) == ("overflow", marked_line("floats.cu", f"({name},"))
    assert f"too large for {type}," in found.message
    assert not overflows(1) and (name == "in_a_converted_integer" or not overflows(inf))


@pytest.mark.parametrize("infinite_lane", [0, 4])
def test_an_infinite_factor_explains_only_its_own_row(infinite_lane):
    """Each lane's factors lie in the row `lane // 4` of A. Only the first row has large ones."""
    x = np.ones(128, np.float16)
    x[:4], x[infinite_lane] = 40000, inf
    found = of_floats(
        module("floats.cu")["in_a_product"].check(1, 64, [0 * np.ones_like(x), x, np.ones_like(x)], floats=True)
    )
    assert [each.kind for each in found] == ["overflow"] * bool(infinite_lane)


@pytest.mark.parametrize(
    ("value", "x", "kind", "options"),
    [
        ("powf(x, 1.5f)", -2, "nan", []),
        ("powf(x, 1.5f)", 1e30, "overflow", []),
        ("lgammaf(x)", 0, "overflow", []),
        ("logf(x)", 0, "overflow", ["-G"]),
        ("log((double)x)", 0, "overflow", ["-G"]),
        ("erfinvf(x)", 1, "overflow", ["-G"]),
    ],
)
def test_a_math_function_that_returns_a_constant_has_a_birth(value, x, kind, options):
    source = f"__global__ void k(float* p) {{\n float x = p[0]; p[1] = {value};\n}}"
    kernel = warplens.loads(source, compiler="nvrtc", options=options)["k"]

    def births(x):
        return [(each.kind, each.source.line) for each in kernel.check(1, 1, [np.float32([x, 0])], floats=True)]

    assert births(x) == [(kind, 2)] and births(0.5) == births(nan) == []


@pytest.mark.parametrize("build", [("sm_80",), ("sm_120",), ("sm_90", "-G")], ids=" ".join)
def test_a_negative_order_gives_a_bessel_function_a_birth_and_a_mask_none(build):
    values = [
        "jnf(n, x)",
        "ynf(n, x)",
        "jn(n, (double)x)",
        "yn(n, (double)x)",
        "n < 0 ? __int_as_float(~0u / 2) : x / n",
    ]
    texts = (f"__global__ void k{i}(double* p, int n, float x) {{\n *p = {each};\n}}" for i, each in enumerate(values))
    kernels = warplens.loads("\n".join(texts), build[0], compiler="nvrtc", options=build[1:])

    def births(n):
        return [[each.kind for each in k.check(1, 1, [np.zeros(1), n, 1.5], floats=True)] for k in in_order]

    in_order = [kernels[f"k{i}"] for i in range(len(values))]
    assert births(-1) == [["nan"]] * 4 + [[]] and not any(births(2))


def test_an_infinite_exponent_explains_a_power_although_its_register_is_used_again():
    kernel = functions("float", ("pow(x, y)",), "sm_80")["k0"]
    assert [len(kernel.check(1, 1, [np.float32([2, y, 0])], floats=True)) for y in (inf, 1000)] == [0, 1]


def test_a_warpgroup_product_overflows():
    [found] = check("warpgroup", 300, 1, threads=128)
    assert (found.kind, found.source.line) == ("overflow", marked_line("floats.cu", "warpgroup_product", "multiplied"))


@pytest.mark.parametrize("is_transposed", [0, 1])
@pytest.mark.parametrize(
    ("factor", "line", "count"), [(0, 2, 1), (0, 10, 0), (0, 11, 1), (0, 26, 1), (1, 5, 1), (1, 12, 1), (1, 13, 0)]
)
def test_an_infinity_in_shared_memory_explains_only_its_own_row_or_column(factor, line, count, is_transposed):
    """Only the sum in row 10 and column 13 overflows, and one row of A or one column of B has an infinity."""
    a, b = np.ones((64, 16), np.float16), np.ones((16, 16), np.float16)
    a[10, 0] = b[13, 0] = 300
    (a, b)[factor][line, 9] = inf
    order = (0, 2, 3, 1) if is_transposed else (0, 2, 1, 3)
    cores = [each.reshape(-1, 8, 2, 8).transpose(order).flatten() for each in (a, b)]
    out = np.zeros(1024, np.float16)
    found = module("floats.cu")[f"warpgroup_of<{is_transposed}>"].check(1, 128, [out, *cores], floats=True)
    assert np.isinf(out).sum() == (16, 64)[factor] + count
    assert [(each.kind, each.count) for each in found] == [("overflow", 1)] * count


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_each_element_of_a_bulk_reduction_is_judged(dtype):
    def run(old, x, y=1):
        arrays = np.ones((3, 1024), dtype)
        arrays[:, 133] = arrays[:, 1000] = old, x, y
        arrays[0, 132] = arrays[1, 1001] = inf
        found = module("floats.cu")[f"bulk_{dtype.__name__}"].check(1, 64, [*map(np.copy, arrays)], floats=True)
        return [(each.kind, each.thread[0], each.count) for each in found]

    large = np.finfo(dtype).max
    assert run(large, large) == [("overflow", 3, 2)]
    assert run(inf, -inf) == [("nan", 3, 2)]
    assert run(1, large, 2) == [("overflow", 5, 2)]
    assert run(large, 1) == run(inf, 1) == run(1, nan) == []


FUNCTIONS = {
    "x / y": np.divide,
    "1 / x": lambda x, y: 1 / x,
    "sqrt(x)": lambda x, y: np.sqrt(x),
    "rsqrt(x)": lambda x, y: 1 / np.sqrt(x),
    "log(x)": lambda x, y: np.log(x),
    "log1p(x)": lambda x, y: np.log1p(x),
    "log10(x)": lambda x, y: np.log10(x),
    "exp(x)": lambda x, y: np.exp(x),
    "acos(x)": lambda x, y: np.arccos(x),
    "tanh(x)": lambda x, y: np.tanh(x),
    "pow(x, y)": np.power,
    "x * y": np.multiply,
    "x - y": np.subtract,
}


@functools.cache
def functions(type, texts, arch="sm_90", options=()):
    body = "{} x = p[0], y = p[1]; p[2] = {};"
    lines = (f'extern "C" __global__ void k{i}({type}* p) {{ {body.format(type, f)} }}' for i, f in enumerate(texts))
    return warplens.loads("\n".join(lines), arch=arch, compiler="nvrtc", options=options)


@pytest.mark.parametrize("number", range(len(FUNCTIONS)), ids=list(FUNCTIONS))
@pytest.mark.parametrize(("type", "dtype"), [("float", np.float32), ("double", np.float64)])
def test_a_function_has_a_finding_exactly_where_numpy_has_an_exception(type, dtype, number):
    """IEEE 754's flags are the oracle, so the inner steps of the compiler's code must all be quiet."""
    text, function = list(FUNCTIONS.items())[number]
    limits = np.finfo(dtype)
    values = [0, -0.0, 1, -1, 2.5, 1000, -1000, limits.smallest_subnormal, limits.max, -limits.max, inf, -inf, nan]
    for x, y in ((x, y) for x in values for y in (values if "y" in text else [1])):
        flags = []
        with np.errstate(all="call", under="ignore", call=lambda name, _, flags=flags: flags.append(name)):
            function(dtype(x), dtype(y))
        expected = [("nan" if flag == "invalid value" else "overflow", number + 1) for flag in flags[:1]]
        if text.startswith("pow") and np.isinf(y):  # C leaves the flags open for an infinite exponent.
            continue
        found = functions(type, tuple(FUNCTIONS))[f"k{number}"].check(1, 1, [np.array([x, y, 0], dtype)], floats=True)
        assert [(each.kind, each.source.line) for each in found] == expected, (x, y)


RANGES = {
    "expm1(x)": np.expm1,
    "exp2(x)": np.exp2,
    "exp10(x)": special.exp10,
    "cosh(x)": np.cosh,
    "sinh(x)": np.sinh,
    "asin(x)": np.arcsin,
    "erfinv(x)": special.erfinv,
    "erfcinv(x)": special.erfcinv,
    "lgamma(x)": special.gammaln,
    "tgamma(x)": special.gamma,
    "logb(x)": lambda x: np.log2(abs(x)),
    "rcbrt(x)": lambda x: 1 / np.cbrt(x),
    "pow(x, 1 + y * y)": lambda x, y: x ** (1 + y * y),
    "fmod(x, y)": np.fmod,
    "remainder(x, y)": np.fmod,
}


@pytest.mark.parametrize("text", RANGES)
@pytest.mark.parametrize(("type", "dtype"), [("float", np.float32), ("double", np.float64)])
@pytest.mark.parametrize("arch", ["sm_90", "sm_120"])
def test_a_function_that_tests_its_range_is_judged_by_its_arguments(arch, type, dtype, text):
    kernel = functions(type, tuple(RANGES), arch)[f"k{list(RANGES).index(text)}"]
    values = [0, 1, -1, 2, 2.5, -2.5, 1000, -1000, 1e15, inf, -inf, nan]
    for arguments in itertools.product(values, *[[0, 2.5, inf, nan]] * ("y" in text)):
        with np.errstate(all="ignore"):
            result = RANGES[text](*map(dtype, arguments))
        is_nan = np.isnan(result) and not np.isnan(arguments).any()
        expected = ["nan"] * int(is_nan) + ["overflow"] * int(np.isinf(result) and np.isfinite(arguments).all())
        found = kernel.check(1, 1, [np.array([*arguments, 0, 0], dtype)], floats=True)
        assert [each.kind for each in found] == expected, arguments


OTHERS = ("yn(2, x)", "y1(x)", "rhypot(x, y)", "erfcx(x)", "sinh(x)", "cosh(x)", "tgamma(x)", "lgamma(x)", "erfinv(x)")


@pytest.mark.parametrize(
    ("type", "dtype", "arch", "options"),
    [
        ("double", np.float64, "sm_80", ()),
        ("float", np.float32, "sm_120", ()),
        ("float", np.float32, "sm_90", ("-G",)),
        ("float", np.float32, "sm_90", ("--use_fast_math",)),
    ],
)
def test_a_function_has_a_finding_exactly_where_its_result_is_newly_special(type, dtype, arch, options):
    texts = (*OTHERS, "fmod(x, y)", "logb(x)", "hypot(x, y)")
    values = [0, -1, 2.5, 1000, -1000, np.finfo(dtype).max, inf, nan]
    for (number, text), x in itertools.product(enumerate(texts), values):
        arrays = [np.array([x, 0, 0], dtype) for _ in range(2)]
        kernel = functions(type, texts, arch, options)[f"k{number}"]
        kernel(1, 1, arrays[:1])
        result = arrays[0][2]
        expected = ["nan"] * int(np.isnan(result) > np.isnan(x)) + ["overflow"] * int(np.isinf(result) & np.isfinite(x))
        assert [each.kind for each in kernel.check(1, 1, arrays[1:], floats=True)] == expected, (text, x)


@pytest.mark.parametrize(
    ("name", "largest", "too_large", "kind", "cause"),
    [
        ("cuda_e5m2", 61439, 61440, "overflow", "61440 is too large for e5m2, and becomes inf"),
        ("cuda_e4m3", 464, 465, "nan", "465 is too large for e4m3, which has no infinity"),
        ("from_the_bits", 464, 465, "nan", "465 is too large for e4m3, which has no infinity"),
    ],
)
def test_a_conversion_to_fp8_in_integer_arithmetic_has_a_birth(name, largest, too_large, kind, cause):
    def run(x):
        return module("narrowing.cu")[name].check(1, 1, [np.zeros(1, np.uint8), np.float32([x])], floats=True)

    [found] = run(too_large)
    assert (found.kind, found.source.line) == (kind, marked_line("narrowing.cu", name)) and cause in found.message
    assert [each.kind for each in run(-1e30)] == [kind]
    assert not run(largest) and not run(nan) and not run(0)


@pytest.mark.parametrize(
    ("name", "x", "kind", "cause"),
    [
        ("masked_tile", [-inf] * 63 + [10], "nan", "inf - inf"),
        ("masked_row", [1] * 32, "nan", "inf - inf"),
        ("soft_cap", [3000] * 32, "overflow", "an exponential is too large for f32"),
        ("lost_epsilon", [0] * 32, "overflow", "the reciprocal root of 0 is inf"),
        ("negative_variance", [4097] * 31 + [4098], "nan", "the root of a negative number"),
        ("zero_scale", [0] * 32, "nan", "0/0"),
        ("empty_mixture", [-110] * 64, "overflow", "the logarithm of 0 is -inf"),
        ("half_accumulator", [2000] * 32, "overflow", "a sum in a matrix product is too large for f16"),
        ("gelu_of_infinity", [-inf] + [1] * 31, "nan", "0 * inf"),
        ("zero_probability", [0.5] * 63 + [0], "overflow", "0.5/0 is a division by zero"),
    ],
)
def test_a_public_report_is_traced_to_its_line_and_its_fix_is_quiet(name, x, kind, cause):
    def run(is_fixed):
        out = np.zeros(32, np.float32)
        kernel = module("reported_nans.cu")[f"{name}<{is_fixed}>"]
        return out, list(kernel.check(1, 32, [out, np.array(x, np.float32)], floats=True))

    _, [found] = run("false")
    assert (found.kind, found.source.line) == (kind, marked_line("reported_nans.cu", f"({name})"))
    assert cause in found.message
    out, found = run("true")
    assert not found and np.isfinite(out).all()


LONG_LAUNCH = """
__global__ void k(float* p) {
  __shared__ float tile[64];
  float* own = p + 64 * blockIdx.x;
  tile[threadIdx.x] = threadIdx.x == 60 ? -INFINITY : 1 / own[threadIdx.x];
  __syncthreads();
  own[threadIdx.x] = threadIdx.x == 2 ? 0 : 2 * tile[63 - threadIdx.x];
}
"""


@pytest.mark.parametrize("tier", Tier)
def test_findings_are_the_same_in_every_tier_and_for_any_number_of_threads(tier, monkeypatch):
    """Block 2 leaves a tag in shared memory, but stores none. Only the overflow in a late block is a finding."""
    monkeypatch.setenv("WARPLENS_TUNING", tier.value)
    kernel = warplens.loads(LONG_LAUNCH)["k"]

    def run(zeros, threads):
        values = np.ones((3000, 64), np.float32)
        values[2, 61] = values[zeros, 7] = 0
        with grids.forced(has_helpers=True, first_pause=1000):
            found = kernel.check(3000, 64, [values], floats=True, threads=threads)
        return [(each.kind, each.block, each.thread, each.count) for each in found]

    grids.outcomes.clear()
    for threads in (1, 3):
        assert run([], threads) == []
        assert run([2900, 2990], threads) == [("overflow", (2900, 0, 0), (7, 0, 0), 2)]
    assert grids.outcomes == {"committed": 1, "undone": 1}


@pytest.mark.parametrize(
    "value",
    [
        "p[0] == 0 ? -INFINITY : p[1]",
        "p[1] > 0.5f ? INFINITY : p[0]",
        "p[1] * INFINITY",
        "p[1] == floorf(p[1]) ? INFINITY : sinf(p[1])",
        "__float_as_int(p[1]) < 0 ? 0.0 * p[0] : (double)INFINITY * exp((double)p[0])",
        "p[1] >= 1 ? (double)INFINITY : cosh((double)p[1])",
        "p[0] == 0 ? -INFINITY : fmodf(p[1], p[0])",
        "p[0] > 0 ? logf(p[0]) : -INFINITY",
        "p[1] * 100 > 50 ? INFINITY : sqrtf(p[0])",
        "threadIdx.x < 4 || isnan(p[1]) ? INFINITY : p[1]",
    ],
)
def test_an_infinity_that_the_source_names_is_quiet(value):
    values = np.array([0, 1, 0], np.float32)
    kernel = warplens.loads(
        f"#define INFINITY __int_as_float(0x7f800000)\n__global__ void k(float* p) {{ p[2] = {value}; }}",
        compiler="nvrtc",
    )["k"]
    assert not kernel.check(1, 1, [values], floats=True) and np.isinf(values[2])


def test_the_largest_integer_is_not_taken_for_a_nan():
    source = "__global__ void k(float* x, int* p) { int v = 0x7fffffff; if (*x > 0) v = atomicAdd(p, 1); p[1] = v; }"
    values = np.zeros(2, np.int32)
    assert not warplens.loads(source, compiler="nvrtc")["k"].check(1, 1, [np.float32([0]), values], floats=True)
    assert values[1] == 0x7FFFFFFF


def test_floats_are_not_checked_unless_that_is_asked_for():
    assert not module("floats.cu")["through_shared"].check(1, 64, [np.zeros(64, np.float32) for _ in range(3)])


def test_the_debugger_goes_to_the_very_step_of_a_birth():
    source = "__global__ void k(float* p) { float v = p[0]; while (v < p[1]) v *= p[2]; p[3] = v; }"
    kernel = warplens.loads(source, compiler="nvrtc")["k"]
    debugger = kernel.debug(1, 1, [np.array([1, inf, 1e10, 0], np.float32)], floats=True)
    [found] = debugger.findings()
    assert "the product of 1e+10 and 1e+30 is too large for f32" in found.message
    step = debugger.go_to_finding(0)
    assert step.address == found.address and [each[0] for each in step.writes.values()] == [0x7F800000]


def test_the_command_reports_a_birth_with_the_way_to_the_debugger(capsys, tmp_path):
    path = tmp_path / "root.cu"
    path.write_text("__global__ void k(float* p) {\n  p[threadIdx.x] = sqrtf(p[threadIdx.x]);\n}\n")
    status, out, _ = command(capsys, "check", path, "--floats", "--block", "4", "--", "f32[4]=-2")
    text = " ".join(out.split())
    assert status == 1 and "nan: in thread (0, 0, 0) of block (0, 0, 0) at root.cu:2, the root of a negative" in text
    assert "--floats" in shlex.split(text.partition("look:")[2])
