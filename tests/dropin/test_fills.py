"""The driver's fills count in elements of their own width."""

import sys

PROGRAM = """import ctypes as c
cuda, context, start = c.CDLL("libcuda.so.1"), c.c_void_p(), c.c_uint64()
assert not cuda.cuInit(0) and not cuda.cuDevicePrimaryCtxRetain(c.byref(context), 0)
assert not cuda.cuCtxSetCurrent(context) and not cuda.cuMemAlloc_v2(c.byref(start), c.c_size_t(12))
for bits, value, count in ((8, 0x11, 12), (32, 0x25242322, 2), (16, 0x3736, 1)):
    assert not getattr(cuda, f"cuMemsetD{bits}_v2")(start, value, c.c_size_t(count))
assert not cuda.cuMemcpyDtoH_v2(data := c.create_string_buffer(12), start, c.c_size_t(12))
print(data.raw.hex())"""


def test_each_width_of_fill(execute):
    assert execute("--", sys.executable, "-c", PROGRAM).stdout == "363724252223242511111111\n"
