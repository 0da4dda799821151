"""Blackwell's other new instructions, tested against plain references. No GPU has recorded these."""

import ml_dtypes
import numpy as np
import pytest
from support import quick_cuda as cuda

import warplens

rng = np.random.default_rng(0)
SMALL = {"e2m1": ml_dtypes.float4_e2m1fn, "e2m3": ml_dtypes.float6_e2m3fn, "e3m2": ml_dtypes.float6_e3m2fn}
SHARED = "(unsigned)__cvta_generic_to_shared"


def kernel(parameters, body, arch="sm_100a"):
    start = "int i = blockIdx.x * blockDim.x + threadIdx.x;"
    return cuda(f"#include <cuda.h>\n__global__ void k({parameters}) {{ {start} {body} }}", arch=arch)


def opcodes(kernel):
    return {instruction.form.opcode for instruction in kernel.internal.info.code.instructions}


def test_pairs_of_floats():
    k = kernel(
        "float2* out, float2* a, float2* b, float c",
        """out[3 * i] = __fadd2_rn(a[i], make_float2(-b[i].y, -b[i].x));
        out[3 * i + 1] = __fmul2_rn(a[i], make_float2(c, c));
        out[3 * i + 2] = __ffma2_rn(a[i], b[i], make_float2(a[i].y, -a[i].x));""",
    )
    a, b = rng.normal(size=(2, 64, 2)).astype(np.float16).astype(np.float32) * np.float32(1.5)
    out = np.zeros((64, 3, 2), np.float32)
    k(1, 64, (out, a, b, 0.3))
    fused = (a.astype(float) * b + a[:, ::-1] * [1, -1]).astype(np.float32)
    assert {"FADD2", "FMUL2", "FFMA2"} <= opcodes(k)
    assert (out == np.stack([a - b[:, ::-1], a * np.float32(0.3), fused], axis=1)).all()


def test_a_float_plus_a_product_of_halves():
    statement = 'asm("fma.rn.f32.f16 %0, %1, %2, %0;" : "+f"(c[i]) : "h"(a[i]), "h"(a[i + 32]));'
    a, c = rng.normal(size=64).astype(np.float16), rng.normal(size=32).astype(np.float32)
    wanted = (a[:32].astype(float) * a[32:] + c).astype(np.float32)
    kernel("float* c, unsigned short* a", statement)(1, 32, (c, a.view(np.uint16)))
    assert (c == wanted).all()


@pytest.mark.parametrize("name", SMALL)
def test_conversions_to_and_from_small_floats(name):
    """The inputs include every tie, and what overflows."""
    bits = 8 if name == "e2m1" else 16
    k = kernel(
        "unsigned* out, float2* x",
        f"""asm("{{ .reg .b{bits} t; cvt.rn.satfinite.{name}x2.f32 t, %2, %1; cvt.rn.f16x2.{name}x2 %0, t; }}"
            : "=r"(out[i]) : "f"(x[i].x), "f"(x[i].y));""",
    )
    x = np.arange(-2048, 2048, dtype=np.float32) / 64
    out = np.zeros(4096, np.float16)
    k(8, 256, (out.view(np.uint32), x))
    assert out.tobytes() == x.astype(SMALL[name]).astype(np.float16).tobytes()


def test_eight_floats_are_packed_into_one_word():
    conversions = "".join(f"cvt.rn.satfinite.e2m1x2.f32 b{j}, %{2 * j + 2}, %{2 * j + 1}; " for j in range(4))
    inputs = ", ".join(f'"f"(x[8 * i + {j}])' for j in range(8))
    body = f'asm("{{ .reg .b8 b<4>; {conversions} mov.b32 %0, {{b0, b1, b2, b3}}; }}" : "=r"(out[i]) : {inputs});'
    x, out = rng.normal(size=256).astype(np.float32) * 3, np.zeros(32, np.uint32)
    kernel("unsigned* out, float* x", body)(1, 32, (out, x))
    codes = x.astype(SMALL["e2m1"]).view(np.uint8)
    assert (out.view(np.uint8) == codes[::2] | codes[1::2] << 4).all()


@pytest.mark.parametrize(("rounding", "whole"), [("rz", np.floor), ("rp", np.ceil)])
def test_conversions_to_scales(rounding, whole):
    body = f'asm("cvt.{rounding}.satfinite.ue8m0x2.f32 %0, %2, %1;" : "=h"(out[i]) : "f"(x[i].x), "f"(x[i].y));'
    x, out = np.exp2(rng.integers(-400, 400, 64) / 4).astype(np.float32), np.zeros(32, np.uint16)
    kernel("unsigned short* out, float2* x", body)(1, 32, (out, x))
    assert (out.view(np.uint8) == whole(np.log2(x.astype(float))) + 127).all()


def test_stochastic_rounding_adds_the_random_bits_and_truncates():
    body = 'asm("cvt.rs.bf16x2.f32 %0, %2, %1, %0;" : "+r"(out[i]) : "f"(x[i].x), "f"(x[i].y));'
    x, out = rng.normal(size=512).astype(np.float32), rng.integers(0, 1 << 16, 512, np.uint16)
    wanted = x.view(np.uint32) + out >> 16
    kernel("unsigned* out, float2* x", body)(1, 256, (out.view(np.uint32), x))
    assert (out == wanted).all()


def test_256_bits_move_in_order_and_must_be_aligned():
    k = kernel(
        "char* out, char* x, int skew",
        """asm volatile("{ .reg .b64 a, b, c, d; ld.global.v4.b64 {a, b, c, d}, [%1];"
            "st.global.v4.b64 [%0], {b, c, d, a}; }" :: "l"(out + 32 * i), "l"(x + 32 * i + skew));""",
    )
    x, out = np.arange(132).reshape(33, 4), np.zeros((32, 4), int)
    k(1, 32, (out.view(np.int8), x.view(np.int8), 0))
    assert (out == np.roll(x[:32], -1, axis=1)).all()
    with pytest.raises(warplens.KernelFault) as caught:
        k(1, 32, (out.view(np.int8), x.view(np.int8), 16))
    assert caught.value.kind == "misaligned"


@pytest.mark.parametrize(("form", "bits"), [("b8", 8), ("b8x16.b6x16_p32", 6), ("b8x16.b4x16_p64", 4)])
def test_a_matrix_of_bytes_is_loaded_transposed(form, bits):
    k = kernel(
        "uint2* out, uint4* x",
        f"""__shared__ uint4 rows[16]; if (i < 16) rows[i] = x[i]; __syncwarp();
        asm volatile("ldmatrix.sync.aligned.m16n16.x1.trans.shared.{form} {{%0, %1}}, [%2];"
            : "=r"(out[i].x), "=r"(out[i].y) : "r"({SHARED}(rows + i % 16)) : "memory");""",
    )
    matrix = rng.integers(0, 1 << bits, (16, 16))
    rows = b"".join(sum(int(x) << bits * j for j, x in enumerate(row)).to_bytes(16, "little") for row in matrix)
    out = np.zeros((8, 4, 2, 4), np.uint8)
    k(1, 32, (out, np.frombuffer(rows, np.uint8).copy()))
    assert (out.transpose(2, 0, 1, 3).reshape(16, 16) == matrix.T).all()


@pytest.mark.parametrize("right", ["e2m1", "e3m2"])
def test_a_product_of_small_floats(right):
    """In its byte, a 4-bit element is two bits up."""
    k = kernel(
        "float4* c, uint4* a, uint2* b",
        f"""asm("mma.sync.aligned.m16n8k32.row.col.kind::f8f6f4.f32.e2m3.{right}.f32"
            "{{%0, %1, %2, %3}}, {{%4, %5, %6, %7}}, {{%8, %9}}, {{%0, %1, %2, %3}};"
            : "+f"(c[i].x), "+f"(c[i].y), "+f"(c[i].z), "+f"(c[i].w)
            : "r"(a[i].x), "r"(a[i].y), "r"(a[i].z), "r"(a[i].w), "r"(b[i].x), "r"(b[i].y));""",
        "sm_120a",
    )
    a, b = rng.normal(size=(16, 32)).astype(SMALL["e2m3"]), (3 * rng.normal(size=(8, 32))).astype(SMALL[right])
    left = a.view(np.uint8).reshape(2, 8, 2, 4, 4).transpose(1, 3, 2, 0, 4).copy()
    columns = b.view(np.uint8).reshape(8, 2, 4, 4).transpose(0, 2, 1, 3).copy() << 2 * (right == "e2m1")
    c = np.ones((8, 4, 2, 2), np.float32)
    k(1, 32, (c, left, columns))
    assert (c.transpose(2, 0, 1, 3).reshape(16, 8) == a.astype(float) @ b.astype(float).T + 1).all()


WAIT = f"""asm volatile("{{ .reg .pred p; L: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra L; }}"
    :: "r"({SHARED}(&done)), "r"(phase) : "memory");"""
EXPECT = f'asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" :: "r"({SHARED}(&done)), "r"(bytes));'
BARRIER = f"""__shared__ unsigned long long done; unsigned phase = 0;
    asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;" :: "r"({SHARED}(&done)) : "memory");"""


def test_every_block_is_run_or_taken_over_once():
    k = kernel(
        "int* runs, int* starts",
        f"""{BARRIER} __shared__ uint4 answer; unsigned bytes = 16, x = blockIdx.x, y = blockIdx.y, more;
        atomicAdd(starts, 1);
        do {{
          atomicAdd(runs + y * gridDim.x + x, 1);
          {EXPECT}
          asm volatile("clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes.b128 [%0], [%1];"
              :: "r"({SHARED}(&answer)), "r"({SHARED}(&done)) : "memory");
          {WAIT}
          asm volatile("{{ .reg .b128 r; .reg .pred p; ld.shared.b128 r, [%3];"
              "clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 p, r; selp.u32 %0, 1, 0, p;"
              "@p clusterlaunchcontrol.query_cancel.get_first_ctaid.v4.b32.b128 {{%1, %2, _, _}}, r; }}"
              : "=r"(more), "+r"(x), "+r"(y) : "r"({SHARED}(&answer)) : "memory");
          phase ^= 1;
        }} while (more);""",
    )
    runs, starts = np.zeros((90, 100), np.int32), np.zeros(1, np.int32)
    k((100, 90), 1, (runs, starts))
    assert (runs == 1).all() and starts[0] < runs.size


def test_four_rows_are_gathered():
    k = kernel(
        "int* out, const __grid_constant__ CUtensorMap map",
        f"""{BARRIER} __shared__ __align__(128) int rows[32]; unsigned bytes = 128; {EXPECT}
        asm volatile("cp.async.bulk.tensor.2d.shared::cta.global.tile::gather4.mbarrier::complete_tx::bytes"
            "[%0], [%1, {{4, 7, 0, 20, 3}}], [%2];" :: "r"({SHARED}(rows)), "l"(&map), "r"({SHARED}(&done)) : "memory");
        {WAIT} for (int j = 0; j < 32; ++j) out[j] = rows[j];""",
    )
    array, out = np.arange(160, dtype=np.int32).reshape(10, 16), np.ones((4, 8), np.int32)
    k(1, 1, (out, warplens.TensorMap(array, [1, 8])))
    assert (out == np.pad(array, ((0, 11), (0, 0)))[[7, 0, 20, 3], 4:12]).all()
