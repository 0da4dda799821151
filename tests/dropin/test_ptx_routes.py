"""PTX is accepted alike, whichever of the driver's calls compiles it."""

import sys

import pytest

PROGRAM = '''
import sys
from ctypes import *

PTX = """
.version 1.4
.target sm_10, map_f64_to_f32  // as in the oldest of NVIDIA\N{RIGHT SINGLE QUOTATION MARK}s samples
.file 1 "old.cu"
.entry seven(.param .u64 out) {
  .reg .u64 address;
  .reg .u32 value;
  .loc 1 11 0
  ld.param.u64 address, [out];
  mov.u32 value, %tid.x;
  add.u32 value, value, 7;
  .loc 1 12 0
  st.global.u32 [address], value;
  exit;
}""".encode()
CU_JIT_MAX_REGISTERS, CU_JIT_INPUT_PTX = 0, 1
cuda = CDLL("libcuda.so.1")

def call(name, *arguments):
    assert cuda[name](*arguments) == 0, name

def plain(module):
    call("cuModuleLoadData", module, PTX)

def with_a_register_limit(module):
    call("cuModuleLoadDataEx", module, PTX, 1, byref(c_int(CU_JIT_MAX_REGISTERS)), byref(c_size_t(32)))

def linked(module):
    call("cuLinkCreate_v2", 0, None, None, byref(link := c_void_p()))
    call("cuLinkAddData_v2", link, CU_JIT_INPUT_PTX, PTX, c_size_t(len(PTX) + 1), b"old", 0, None, None)
    call("cuLinkComplete", link, byref(cubin := c_void_p()), None)
    call("cuModuleLoadData", module, cubin)

call("cuInit", 0)
call("cuDevicePrimaryCtxRetain", byref(context := c_void_p()), 0)
call("cuCtxSetCurrent", context)
globals()[sys.argv[1]](byref(module := c_void_p()))
call("cuModuleGetFunction", byref(kernel := c_void_p()), module, b"seven")
call("cuMemAlloc_v2", byref(out := c_void_p()), c_size_t(4))
for threads in 1, 2:
    call("cuLaunchKernel", kernel, 1, 1, 1, threads, 1, 1, 0, None, byref(pointer(out)), None)
    call("cuMemcpyDtoH_v2", byref(result := c_int()), out, c_size_t(4))
    print(result.value)
'''


@pytest.mark.parametrize("route", ["plain", "with_a_register_limit", "linked"])
def test_old_ptx_runs_and_keeps_its_source_lines(execute, tmp_path, route):
    """The second launch has a race, whose finding names the line."""
    (script := tmp_path / "script.py").write_text(PROGRAM, encoding="utf-8")
    done = execute("--check", sys.executable, script, route)
    assert done.stdout.split()[:1] == ["7"]
    assert "race:" in done.stderr and "old.cu:12" in done.stderr
