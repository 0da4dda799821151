"""Trace a fill, a copy and a product through CUPTI's activity interface, and print the records as JSON."""

import ctypes
import json
import sys
import time
from ctypes import byref, c_size_t, c_uint64, c_void_p

from warplens.dropin import abi
from warplens.dropin.abi import C

cuda = ctypes.CDLL(None)
KINDS = {"MEMSET": "Memset4", "MEMCPY": "Memcpy6", "CONCURRENT_KERNEL": "Kernel10", "RUNTIME": "API"}
KINDS |= {"EXTERNAL_CORRELATION": "ExternalCorrelation"}
buffers, records = [], []


@ctypes.CFUNCTYPE(None, ctypes.POINTER(c_uint64), ctypes.POINTER(c_size_t), c_void_p)
def request(address, size, most):
    """A buffer holds few records, so that several are needed."""
    buffers.append(ctypes.create_string_buffer(256))
    address[0], size[0] = ctypes.addressof(buffers[-1]), 256


@ctypes.CFUNCTYPE(None, c_void_p, ctypes.c_uint32, c_void_p, c_size_t, c_size_t)
def complete(context, stream, buffer, size, used):
    place = c_void_p()
    while not cuda.cuptiActivityGetNextRecord(c_void_p(buffer), c_size_t(used), byref(place)):
        kind = abi.names("CUPTI_ACTIVITY_KIND_")[ctypes.c_int.from_address(place.value).value].split("KIND_")[1]
        record = abi.ctype(f"CUpti_Activity{KINDS[kind]}").from_address(place.value)
        fields = ("start", "end", "bytes", "correlationId", "externalId", "cbid", "copyKind", "value")
        records.append({"kind": kind} | {field: getattr(record, field) for field in fields if hasattr(record, field)})
        if hasattr(record, "name"):
            records[-1]["name"] = ctypes.string_at(record.name).decode()


three_ticks_a_nanosecond = ctypes.CFUNCTYPE(c_uint64)(lambda: 3 * time.monotonic_ns())
if status := cuda.cuptiActivityRegisterCallbacks(request, complete):
    sys.exit(print(status))
cuda.cuptiActivityRegisterTimestampCallback(three_ticks_a_nanosecond)
matrix, blas, size = c_void_p(), c_void_p(), c_size_t(3 << 18)
cuda.cudaMalloc(byref(matrix), size)
cuda.cublasCreate_v2(byref(blas))
cuda.cudaMemset(matrix, 1, size)
for kind in KINDS:
    cuda.cuptiActivityEnable(abi.CONSTANTS[f"CUPTI_ACTIVITY_KIND_{kind}"])
cuda.cudaMemset(matrix, 7, size)
cuda.cuptiActivityPushExternalCorrelationId(3, c_uint64(42))
one, result = byref(ctypes.c_float(1)), c_void_p(matrix.value + (2 << 18))
cuda.cublasSgemm_v2(blas, C.CUBLAS_OP_T, C.CUBLAS_OP_N, 256, 128, 64, one, matrix, 64, matrix, 64, one, result, 256)
cuda.cuptiActivityPopExternalCorrelationId(3, None)
cuda.cudaMemcpy(ctypes.create_string_buffer(64), matrix, c_size_t(64), C.cudaMemcpyDefault)
time.sleep(0.05)
cuda.cuptiActivityFlushAll(0)
print(json.dumps(records))
