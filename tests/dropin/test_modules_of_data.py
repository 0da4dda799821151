"""A module may have variables and no kernel, as those for XLA's constants do."""

import sys

import pytest
from support import nvcc

SCRIPT = """
import ctypes, sys
from ctypes import byref, c_uint64
cuda = ctypes.CDLL(None)
module, address, size, value = (c_uint64() for _ in range(4))
assert not cuda.cudaFree(None) and not cuda.cuModuleLoad(byref(module), sys.argv[1].encode())
assert not cuda.cuModuleGetGlobal_v2(byref(address), byref(size), module, b"answer")
assert not cuda.cuMemcpyDtoH_v2(byref(value), address, size)
print(value.value, cuda.cuModuleGetGlobal_v2(byref(address), byref(size), module, b"other"))
"""


@pytest.mark.parametrize("form", ["ptx", "cubin", "fatbin"])
def test_the_variables_of_a_module_without_kernels(execute, tmp_path, form):
    source, image = tmp_path / "data.cu", tmp_path / f"data.{form}"
    source.write_text("__device__ int answer = 42;")
    nvcc("-arch=sm_90", f"-{form}", source, "-o", image)
    assert execute(sys.executable, "-c", SCRIPT, image).stdout == "42 500\n"
