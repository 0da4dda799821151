"""NCCL with one rank: its statuses, and the results that one rank can show."""

import ctypes
import itertools
import os
import zlib

import numpy as np
from library_probe import PROCESS, A, B, K, X, answer, call, discarded, line, main, new_stream, status, under_capture

if "WARPLENS_SESSION" not in os.environ:
    import nvidia

    ctypes.CDLL(f"{nvidia.__path__[0]}/nccl/lib/libnccl.so.2", ctypes.RTLD_GLOBAL)

FLOAT, SUM, UNSET = K["ncclFloat32"], K["ncclSum"], -(2**31)
SETTINGS = {"blocking": 4, "cgaClusterSize": 5, "minCTAs": 6, "maxCTAs": 7, "splitShare": 10, "trafficClass": 11}
SETTINGS |= {"collnetEnable": 14, "CTAPolicy": 15, "shrinkShare": 16, "nvlsCTAs": 17, "nChannelsPerNetPeer": 18}
SETTINGS |= {"nvlinkCentricSched": 19}


class UniqueId(ctypes.Structure):
    _fields_ = [("words", ctypes.c_uint64 * 16)]


def configuration(**settings):
    words = np.zeros(20, np.int32)
    words[[0, 2, 3]] = words.nbytes, 0xCAFEBEEF - 2**32, 22809
    for name, position in SETTINGS.items():
        words[position] = settings.get(name, UNSET)
    return words


def initialise(size=1, rank=0, settings=None, unique=None):
    """The status, and the communicator."""
    if unique is None:
        call("ncclGetUniqueId", ctypes.addressof(unique := UniqueId()))
    out = ctypes.c_void_p()
    given = None if settings is None else ctypes.c_void_p(settings.ctypes.data)
    return PROCESS.ncclCommInitRankConfig(ctypes.byref(out), size, unique, rank, given), out.value or 0


def number(name, *arguments):
    """The status, and the number that the last parameter receives."""
    out = np.full(2, -1, np.int32)
    return status(name, *arguments, out), int(out[0])


def settled(communicator):
    while (found := number("ncclCommGetAsyncError", communicator)[1]) == K["ncclInProgress"]:
        pass
    return found


def fetched(address, size):
    call("cudaDeviceSynchronize")
    call("cudaMemcpy", data := np.zeros(size, np.uint8), address, size, 4)
    return data


def texts():
    line("nccl.version", *number("ncclGetVersion"), status("ncclGetVersion", 0), status("ncclGetUniqueId", 0))
    PROCESS.ncclGetErrorString.restype = ctypes.c_char_p
    for code in range(-1, 9):
        line(f"nccl.text.{code}", PROCESS.ncclGetErrorString(code).decode())


def starting():
    line("nccl.init.ranks", *(initialise(size, rank)[0] for size, rank in ((0, 0), (-1, 0), (1, 1), (1, -1))))
    out = np.zeros(2, np.int64)
    lists = ([-1], [99], [0, 0])
    line("nccl.all.lists", *(status("ncclCommInitAll", out, len(each), np.int32(each)) for each in lists))


def collectives(count=4, type=FLOAT, reduction=SUM, root=0, communicator=None):
    """Yield each function with its arguments, except the stream."""
    rest = (ONE if communicator is None else communicator,)
    yield "ncclAllReduce", (A, B, count, type, reduction, *rest)
    yield "ncclReduceScatter", (A, B, count, type, reduction, *rest)
    yield "ncclReduce", (A, B, count, type, reduction, root, *rest)
    yield "ncclBcast", (A, count, type, root, *rest)
    yield from ((name, (A, B, count, type, *rest)) for name in ("ncclAllGather", "ncclAlltoAll"))
    yield from ((name, (A, B, count, type, root, *rest)) for name in ("ncclBroadcast", "ncclGather", "ncclScatter"))


def arguments():
    cases = {"count": [0], "type": [-1, 11, 12], "reduction": [-1, 4], "root": [-1, 1], "communicator": [0]}
    for name, value in ((name, value) for name, values in cases.items() for value in values):
        with discarded() as stream:
            given = {name: value}
            line(f"nccl.{name}.{value}", *(status(each, *words, stream) for each, words in collectives(**given)))
    line("nccl.empty", *(status(name, *words, 0) for name, words in collectives(count=0, type=12)))
    for name in "ncclSend", "ncclRecv":
        cases = (FLOAT, -1, ONE), (FLOAT, 1, ONE), (12, 0, ONE), (FLOAT, 0, 0)
        line(f"nccl.{name}", *(status(name, A, 4, *words, 0) for words in cases))
    line("nccl.group.unopened", status("ncclGroupEnd"))
    calls = [("ncclGroupStart",)] * 2 + [("ncclSend", A, 4, FLOAT, 1, ONE, 0)] + [("ncclGroupEnd",)] * 3
    line("nccl.group.refused", *(status(*each) for each in calls))
    line("nccl.captured", *under_capture(lambda stream: status("ncclAllReduce", A, B, 4, FLOAT, SUM, ONE, stream)))
    out, factor = np.zeros(1, np.int32), np.float32([2, 0])
    cases = (FLOAT, 0), (12, ONE), (FLOAT, ONE)
    line("nccl.made", *(status("ncclRedOpCreatePreMulSum", out, factor, type, 1, each) for type, each in cases))
    line("nccl.made.types", *(status("ncclAllReduce", A, B, 4, type, out[0], ONE, 0) for type in (FLOAT, K["ncclInt"])))
    cases = (SUM, ONE), (-1, ONE), (out[0], 0), (out[0], ONE), (out[0], ONE)
    line("nccl.made.destroyed", *(status("ncclRedOpDestroy", *each) for each in cases))
    line("nccl.made.gone", status("ncclAllReduce", A, B, 4, FLOAT, out[0], ONE, 0))


def results():
    """The inputs are random bits without NaNs, so products overflow and wrap."""
    data = np.random.RandomState(0).randint(0, 256, 4096).astype(np.uint8)
    data[data & 0x7C == 0x7C] = 0x77
    call("cudaMemcpy", A, data, data.size, 4)
    sizes = 1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1
    factor, out = np.full(8, 0x43, np.uint8), np.zeros(1, np.int32)
    call("cudaMemcpy", X, factor, factor.size, 4)
    for type, size in enumerate(sizes):
        reductions = {"max": K["ncclMax"], "avg": K["ncclAvg"]}
        for name, residence, address in ("device", 0, X), ("host", 1, factor):
            call("ncclRedOpCreatePreMulSum", out, address, type, residence, ONE)
            reductions[name] = int(out[0])
        for name, code in reductions.items():
            call("cudaMemset", B, 0, data.size)
            found = status("ncclAllReduce", A, B, data.size // size, type, code, ONE, 0)
            line(f"nccl.result.{type}.{name}", found, zlib.crc32(fetched(B, data.size)))
    for name, words in collectives(count=5):
        call("cudaMemset", B, 0, 64)
        line(f"nccl.result.{name}", status(name, *words, 0), zlib.crc32(fetched(B, 64)))
    stream = new_stream()
    calls = [("ncclGroupStart",), ("ncclSend", A, 9, FLOAT, 0, ONE, stream), ("ncclRecv", B, 9, FLOAT, 0, ONE, stream)]
    line("nccl.result.self", *(status(*each) for each in (*calls, ("ncclGroupEnd",))), zlib.crc32(fetched(B, 64)))


def memory():
    out = np.ones(1, np.int64)
    line("nccl.memory.empty", status("ncclMemAlloc", out, 0), out[0], status("ncclMemFree", 0))
    line("nccl.memory.null", status("ncclMemAlloc", 0, 16))
    status("cudaGetLastError")
    address = answer("ncclMemAlloc", 4096)
    line(
        "nccl.register",
        status("ncclCommRegister", 0, address, 4096, out),
        status("ncclCommRegister", ONE, address, 4096, out),
    )
    line("nccl.deregister", *(status("ncclCommDeregister", ONE, each) for each in (0, out[0], out[0])))
    line("nccl.memory.freed", status("ncclMemFree", address))


def ending():
    out = np.ones(1, np.int64)
    line("nccl.null", *(status(f"ncclComm{name}", 0) for name in ("Finalize", "Destroy", "Abort")))
    line("nccl.split.none", status("ncclCommSplit", ONE, -1, 0, out, 0), out[0])
    cases = (0, 0), (np.int32([0]), 0), (np.int32([0]), 1)
    line("nccl.shrink", *(status("ncclCommShrink", ONE, *each, out, 0, 0) for each in cases))
    for first, second in itertools.product(("Finalize", "Revoke"), repeat=2):
        found = [status("ncclCommSplit", ONE, 3, 7, out, 0), *number("ncclCommCount", out[0])]
        found += [status(f"ncclComm{name}", out[0], *[0] * (name == "Revoke")) for name in (first, second)]
        found += [status("ncclAllReduce", A, B, 4, FLOAT, SUM, out[0], 0)] if first == "Revoke" else []
        line(f"nccl.{first}.{second}", *found, status("ncclCommDestroy", out[0]))
    line("nccl.revoke", status("ncclCommRevoke", 0, 0), status("ncclCommRevoke", ONE, 1))
    found, late = initialise(settings=configuration(blocking=0))
    line("nccl.nonblocking", found, settled(late), *number("ncclCommCount", late))
    line("nccl.nonblocking.refused", status("ncclBcast", A, 4, FLOAT, 1, late, 0), settled(late))
    line("nccl.nonblocking.aborted", status("ncclCommAbort", late))
    line("nccl.destroyed", status("ncclCommFinalize", ONE), status("ncclCommDestroy", ONE))


if __name__ == "__main__":
    ONE = initialise()[1]
    main(texts, starting, arguments, results, memory, ending)
