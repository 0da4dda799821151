"""LLVM widens a load past an array's end if the alignment allows that, and tells the assembler which bytes it uses."""

import sys

import pytest

SCRIPT = '''
import ctypes, sys
from ctypes import byref, c_uint64
mask, threads = sys.argv[1], int(sys.argv[2])
PTX = """
.version 9.0
.target sm_90
.address_size 64
.visible .entry sum(.param .u64 data, .param .u64 out) {
  .reg .b64 a, b; .reg .b32 t; .reg .b16 h<4>;
  ld.param.u64 a, [data]; ld.param.u64 b, [out];
  mov.u32 t, %tid.x; mad.wide.u32 a, t, 8, a; mad.wide.u32 b, t, 2, b;
  .pragma "used_bytes_mask MASK";
  ld.global.nc.v4.b16 {h0, h1, h2, h3}, [a];
  add.s16 h0, h0, h1; add.s16 h0, h0, h2; st.global.b16 [b], h0;
  ret;
}"""
from warplens.dropin import jax
jax._State.has_started = True  # Allocations then have slack, in which the second thread reads.
cuda = ctypes.CDLL(None)
module, kernel, data, out = (c_uint64() for _ in range(4))
assert not (cuda.cudaMalloc(byref(data), 6) or cuda.cudaMalloc(byref(out), 4) or cuda.cudaMemset(data, 0, 6))
assert not cuda.cuModuleLoadData(byref(module), PTX.replace("MASK", mask).encode())
assert not cuda.cuModuleGetFunction(byref(kernel), module, b"sum")
parameters = (c_uint64 * 2)(*map(ctypes.addressof, (data, out)))
assert not cuda.cuLaunchKernel(kernel, 1, 1, 1, threads, 1, 1, c_uint64(), None, parameters, None)
cuda.cudaDeviceSynchronize()
'''


@pytest.mark.parametrize(
    ("mask", "threads", "text"),
    [
        ("0x3f", "1", "no findings in 1 launch"),
        ("0x7f", "1", "8 bytes at offset 0 "),
        ("0x3f", "2", "8 bytes at offset 8 "),
    ],
)
def test_only_the_used_bytes_of_a_load_must_be_in_bounds(execute, mask, threads, text):
    done = execute("--check", sys.executable, "-c", SCRIPT, mask, threads)
    assert text in " ".join(done.stderr.split())
