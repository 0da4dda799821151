"""Programs with several ranks of NCCL, through ctypes.

Each argument is the name of one, with its own arguments. They all run at once, each in a process of its own, and write
their output to the files ARGUMENT.out and ARGUMENT.err.
"""

import ctypes
import functools
import itertools
import os
import signal
import sys
import threading
import time

import ml_dtypes
import numpy as np

PROCESS = ctypes.CDLL(None)
TYPES = [np.int8, np.uint8, np.int32, np.uint32, np.int64, np.uint64, np.float16, np.float32, np.float64]
TYPES += [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]
INT, HALF, FLOAT = 2, 6, 7
SUM, PRODUCT, MAX, MIN, AVERAGE = range(5)
IN_PROGRESS, UNSET = 7, -(2**31)


class UniqueId(ctypes.Structure):
    _fields_ = [("words", ctypes.c_uint64 * 16)]


def status(name, *arguments):
    words = (each.ctypes.data if isinstance(each, np.ndarray) else each for each in arguments)
    return getattr(PROCESS, name)(*(ctypes.c_int64(each) if isinstance(each, int) else each for each in words))


def call(name, *arguments):
    assert not (found := status(name, *arguments)), (name, found)


def answer(name, *arguments, at=0):
    out = np.zeros(1, np.int64)
    call(name, *arguments[:at], out, *arguments[at:])
    return int(out[0])


def show(*words):
    os.write(1, (" ".join(map(str, words)) + "\n").encode())


def unique_id():
    call("ncclGetUniqueId", ctypes.addressof(unique := UniqueId()))
    return unique


def configuration(**settings):
    """NCCL 2.28's, whose pointers are null."""
    words = np.int32([80, 0, 0xCAFEBEEF - 2**32, 22809, *[UNSET] * 4, 0, 0, UNSET, UNSET, 0, 0, *[UNSET] * 6])
    for name, value in settings.items():
        words[{"blocking": 4, "minCTAs": 6, "maxCTAs": 7, "magic": 2}[name]] = value
    return words


class Rank:
    def __init__(self, number, size, communicator, device=None):
        self.number, self.size, self.communicator = number, size, communicator
        self.device = number if device is None else device
        call("cudaSetDevice", self.device)
        self.stream = answer("cudaStreamCreateWithFlags", 1)

    @classmethod
    def joined(cls, number, size, unique):
        call("cudaSetDevice", number)
        return cls(number, size, answer("ncclCommInitRank", size, unique, number))

    def put(self, values):
        call("cudaSetDevice", self.device)
        address = answer("cudaMalloc", values.nbytes)
        call("cudaMemcpyAsync", address, values, values.nbytes, 4, self.stream)
        return address

    def ones(self):
        return self.put(np.ones(4, np.float32))

    def get(self, address, count=4, dtype=np.float32):
        values = np.zeros(count, dtype)
        call("cudaMemcpyAsync", values, address, values.nbytes, 4, self.stream)
        call("cudaStreamSynchronize", self.stream)
        return values

    def do(self, name, *arguments):
        call(f"nccl{name}", *arguments, self.communicator, self.stream)

    def add(self, address, count=4, type=FLOAT):
        self.do("AllReduce", address, address, count, type, SUM)
        return address

    def error(self):
        return answer("ncclCommGetAsyncError", self.communicator, at=1)

    def show_outcome(self):
        show("rank", self.number, status("cudaStreamSynchronize", self.stream), self.error())


def all_ranks(size):
    call("ncclCommInitAll", handles := np.zeros(size, np.int64), size, 0)
    return [Rank(number, size, handle) for number, handle in enumerate(handles.tolist())]


def in_threads(size, work):
    unique = unique_id()
    threads = [threading.Thread(target=lambda n=n: work(Rank.joined(n, size, unique))) for n in range(size)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def in_children(jobs):
    """Each child ends as those of `multiprocessing` do."""
    for job in jobs:
        if not os.fork():
            try:
                job()
            except BaseException:
                sys.excepthook(*sys.exc_info())
            os._exit(0)
    for _ in jobs:
        os.wait()


def forked(size, work):
    unique = unique_id()
    in_children([functools.partial(work, number, unique) for number in range(size)])


def in_processes(size, work):
    forked(size, lambda number, unique: work(Rank.joined(number, size, unique)))


def everywhere(size):
    """Make a program of a rank's work. Its first argument says whether ranks are threads or processes."""

    def program(work):
        @functools.wraps(work)
        def run(place, *arguments):
            {"threads": in_threads, "processes": in_processes}[place](size, lambda rank: work(rank, *arguments))

        return run

    return program


@everywhere(3)
def collectives(rank):
    """Each result is compared with the definition in NCCL's manual, out of place and in place."""
    n, own, root = 5, rank.number, 1
    data = np.arange(3 * 3 * n, dtype=np.int32).reshape(3, 3, n) ** 2
    blank = np.full(3 * n, -1, np.int32)
    cases = {
        "AllReduce": ((INT, SUM), data[:, 0].sum(0), 0, 0),
        "Reduce": ((INT, SUM, root), data[:, 0].sum(0) if own == root else [], 0, 0),
        "ReduceScatter": ((INT, SUM), data[:, own].sum(0), 0, own),
        "Broadcast": ((INT, root), data[root, 0], 0, 0),
        "AllGather": ((INT,), data[:, 0], own, 0),
        "Gather": ((INT, root), data[:, 0] if own == root else [], own, 0),
        "Scatter": ((INT, root), data[root, own], 0, own),
        "AlltoAll": ((INT,), data[:, own], None, None),
    }
    for name, (words, expected, source_part, target_part) in cases.items():
        expected = np.ravel(expected).tolist()
        rank.do(name, rank.put(data[own]), target := rank.put(blank), n, *words)
        assert rank.get(target, 3 * n, np.int32).tolist() == expected + [-1] * (3 * n - len(expected)), name
        if source_part is not None:
            both = rank.put(np.roll(data[own], source_part, 0))
            rank.do(name, both + 4 * n * source_part, target := both + 4 * n * target_part, n, *words)
            assert rank.get(target, len(expected), np.int32).tolist() == expected, name
    first, second, source = rank.put(blank), rank.put(blank), rank.put(data[own])
    call("ncclGroupStart")
    rank.do("Send", source, n, INT, (own + 1) % 3)
    rank.do("Send", source + 4 * n, n, INT, (own + 1) % 3)
    rank.do("Bcast", shared := rank.put(data[own]), n, INT, 2)
    rank.do("Recv", first, n, INT, (own - 1) % 3)
    rank.do("Recv", second, n, INT, (own - 1) % 3)
    call("ncclGroupEnd")
    found = [rank.get(each, n, np.int32).tolist() for each in (first, second, shared)]
    assert found == [*data[own - 1, :2].tolist(), data[2, 0].tolist()]
    large = rank.put(np.full(1 << 20, own + 1, np.float32))
    assert (rank.get(rank.add(large, 1 << 20), 1 << 20) == 6).all()
    call("ncclCommFinalize", rank.communicator)
    call("ncclCommDestroy", rank.communicator)
    show("ok")


def reductions():
    """One thread has all ranks, as `DataParallel` does."""
    ranks = all_ranks(4)

    def reduced(type, codes, *rows):
        addresses = [rank.put(np.array(row).astype(TYPES[type])) for rank, row in zip(ranks, rows, strict=True)]
        call("ncclGroupStart")
        for rank, address, code in zip(ranks, addresses, codes, strict=True):
            rank.do("AllReduce", address, address, len(rows[0]), type, code)
        call("ncclGroupEnd")
        found = [rank.get(each, len(rows[0]), TYPES[type]) for rank, each in zip(ranks, addresses, strict=True)]
        assert len({each.tobytes() for each in found}) == 1
        return found[0].astype(np.float64).tolist()

    expected = {SUM: [8, 8], PRODUCT: [8, 16], MAX: [4, 2], MIN: [1, 2], AVERAGE: [2, 2]}
    for type, code in itertools.product(range(len(TYPES)), expected):
        assert reduced(type, [code] * 4, [1, 2], [4, 2], [1, 2], [2, 2]) == expected[code], (type, code)
    assert reduced(0, [SUM] * 4, [100], [100], [0], [0]) == [-56]
    assert reduced(INT, [AVERAGE] * 4, [-7, 7], [0, 0], [0, 0], [0, 0]) == [-1, 1]
    assert reduced(HALF, [SUM] * 4, [2048, 60000], [1, 60000], [1, 0], [1, 0]) == [2048, np.inf]
    assert reduced(HALF, [AVERAGE] * 4, *[[60000]] * 4) == [60000]
    assert reduced(10, [SUM] * 4, *[[448]] * 4) == [448]
    assert reduced(FLOAT, [MAX] * 4, [np.nan], [-1], [np.nan], [-2]) == [-1]
    factors = [np.float32([10**rank.number]) for rank in ranks]
    places = [
        (rank.put(factor), 0) if rank.number % 2 else (factor, 1) for rank, factor in zip(ranks, factors, strict=True)
    ]
    made = [
        answer("ncclRedOpCreatePreMulSum", address, FLOAT, residence, rank.communicator)
        for rank, (address, residence) in zip(ranks, places, strict=True)
    ]
    assert reduced(FLOAT, made, [1], [2], [3], [4]) == [4321]
    show("ok")


@everywhere(4)
def families(rank):
    own = rank.number
    half = answer("ncclCommSplit", rank.communicator, own % 2, -own, 0, at=3)
    assert answer("ncclCommUserRank", half, at=1) == (own < 2) and answer("ncclCommCount", half, at=1) == 2
    call("ncclCommQueryProperties", half, properties := np.int32([40, 0, 0xCAFEBEEF - 2**32, 22900, *[-1] * 7]))
    assert properties[4:].tolist() == [own < 2, 2, own, own, 0, 0, -1]
    child = Rank(own < 2, 2, half, own)
    assert child.get(child.add(child.put(np.full(4, own, np.float32))))[0] == 2 + 2 * (own % 2)
    assert bool(answer("ncclCommSplit", rank.communicator, 0 if own else -1, 0, 0, at=3)) == bool(own)
    if own != 1:
        rest = answer("ncclCommShrink", rank.communicator, np.int32([1]), 1, 0, 0, at=3)
        assert answer("ncclCommUserRank", rest, at=1) == max(own - 1, 0)
        child = Rank(0, 3, rest, own)
        assert child.get(child.add(child.ones()))[0] == 3
    show("ok")


@everywhere(2)
def graphs(rank):
    """Two sums are in different branches, and launches alternate with plain calls."""
    first, second = rank.ones(), rank.ones()
    side, event = Rank(rank.number, 2, rank.communicator), answer("cudaEventCreate")

    def captured():
        call("cudaStreamBeginCapture", rank.stream, 1)
        call("cudaEventRecord", event, rank.stream)
        call("cudaStreamWaitEvent", side.stream, event, 0)
        rank.add(first)
        side.add(second, 2)
        call("cudaEventRecord", event, side.stream)
        call("cudaStreamWaitEvent", rank.stream, event, 0)
        return answer("cudaStreamEndCapture", rank.stream, at=1)

    instance = answer("cudaGraphInstantiate", captured(), 0)
    call("cudaGraphExecUpdate", instance, captured(), np.zeros(3, np.int64))
    for _ in range(3):
        call("cudaGraphLaunch", instance, rank.stream)
        rank.add(first, 1)
    assert [rank.get(each).tolist() for each in (first, second)] == [[64, 8, 8, 8], [8, 8, 1, 1]]
    show("ok")


def not_blocking():
    unique, handles = unique_id(), np.zeros((2, 1), np.int64)
    for number in range(2):
        call("cudaSetDevice", number)
        assert status("ncclCommInitRankConfig", handles[number], 2, unique, number, configuration(blocking=0)) == 7
        if not number:
            first = Rank(0, 2, int(handles[0, 0]))
            assert first.error() == IN_PROGRESS and status("ncclCommCount", first.communicator, handles[1]) == 4
    ranks = [first, Rank(1, 2, int(handles[1, 0]))]
    assert [rank.error() for rank in ranks] == [0, 0]
    addresses = [rank.add(rank.ones()) for rank in ranks]
    assert ranks[1].get(addresses[1])[0] == 2
    for rank in ranks:
        assert status("ncclCommFinalize", rank.communicator) == IN_PROGRESS
        while rank.error() == IN_PROGRESS:
            time.sleep(0.001)
        call("ncclCommDestroy", rank.communicator)
    show("ok")


@everywhere(2)
def slow(rank):
    """The late rank is first idle on the host, and then waits for its own stream. The early one never waits itself."""
    address = rank.ones()
    if rank.number:
        time.sleep(1.5)
        nap = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: time.sleep(1.5))
        call("cudaLaunchHostFunc", rank.stream, nap, 0)
    assert rank.get(rank.add(address))[0] == 2
    rank.add(address)
    if rank.number:
        assert rank.get(address)[0] == 4
    show("ok")


@everywhere(2)
def freeing(rank, submitted=threading.Event()):  # noqa: B008
    """A free on one device does not wait for the other's collective."""
    address, spare = rank.ones(), rank.ones()
    if rank.number:
        submitted.wait()
        call("cudaFree", spare)
    rank.add(address)
    submitted.set()
    assert rank.get(address)[0] == 2
    show("ok")


def sharded(how):
    """FSDP frees memory that another stream uses, and makes the memory's stream wait only before its next work."""
    owner, user = Rank(0, 1, 0), Rank(0, 1, 0)
    spare, event = owner.ones(), answer("cudaEventCreate")
    allocation = compile('answer("cudaMallocAsync", 16, owner.stream)', "/torch/distributed/fsdp/unit.py", "eval")
    address = eval(allocation)
    call("cudaMemsetAsync", address, 0, 16, user.stream)
    call("cudaFreeAsync", address, owner.stream)
    call("cudaEventRecord", event, user.stream)
    if how == "waits":
        call("cudaStreamWaitEvent", owner.stream, event, 0)
    owner.get(spare)
    show("ok")


@everywhere(2)
def mismatch(rank, what):
    address, odd = rank.ones(), rank.number
    calls = {
        "function": ("AllGather", address, address, 1, FLOAT) if odd else ("Bcast", address, 1, FLOAT, 0),
        "count": ("AllReduce", address, address, 3 + odd, FLOAT, SUM),
        "type": ("AllReduce", address, address, 4, INT if odd else FLOAT, SUM),
        "reduction": ("AllReduce", address, address, 4, FLOAT, odd),
        "root": ("Bcast", address, 4, FLOAT, odd),
        "message": ("Recv" if odd else "Send", address, 3 + odd, FLOAT, 1 - odd),
    }
    rank.do(*calls[what])
    rank.show_outcome()


@everywhere(3)
def ring(rank):
    """Every rank sends before it receives."""
    rank.do("Send", rank.ones(), 4, FLOAT, (rank.number + 1) % 3)
    rank.show_outcome()


@everywhere(2)
def crossed(rank):
    """The ranks use two communicators in different orders, and their hosts never wait."""
    other = answer("ncclCommSplit", rank.communicator, 0, 0, 0, at=3)
    address = rank.ones()
    for each in [rank.communicator, other][:: 1 - 2 * rank.number]:
        call("ncclAllReduce", address, address, 4, FLOAT, SUM, each, rank.stream)
    while not (rank.error() or answer("ncclCommGetAsyncError", other, at=1)):
        time.sleep(0.01)
    call("ncclGroupStart")
    for each in rank.communicator, other:
        call("ncclCommAbort", each)
    call("ncclGroupEnd")
    show("rank", rank.number, status("cudaStreamSynchronize", rank.stream))


def forgotten():
    """One thread waits for the first rank before it has made the call for the second."""
    rank, _ = all_ranks(2)
    rank.add(rank.ones())
    rank.show_outcome()


def gone(how):
    def work(rank):
        if not rank.number:
            rank.add(rank.ones())
            rank.show_outcome()
        elif how == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        elif how != "exited":
            call(f"ncclComm{how}", rank.communicator)

    in_processes(2, work)


def absent():
    def work(number, unique):
        out = np.zeros(1, np.int64)
        found = status("ncclGetVersion", out) if number else status("ncclCommInitRank", out, 2, unique, 0)
        show("rank", number, found)

    forked(2, work)


def survivors():
    def work(rank):
        if rank.number == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        rank.add(address := rank.ones())
        while not rank.error():
            time.sleep(0.01)
        rank.communicator = answer("ncclCommShrink", rank.communicator, np.int32([1]), 1, 0, 1, at=3)
        show(rank.get(rank.add(address))[0])

    in_processes(3, work)


def aborted():
    """Aborting all ranks is no fault, in whichever order."""
    ranks = all_ranks(2)
    ranks[0].add(ranks[0].ones())
    for rank in reversed(ranks):
        call("ncclCommAbort", rank.communicator)
    call("cudaStreamSynchronize", ranks[0].stream)
    show("ok")


def joining(what):
    unique, out = unique_id(), np.zeros(2, np.int64)
    call("ncclGroupStart")
    for each in range(2):
        call("cudaSetDevice", each * (what != "device"))
        call("ncclCommInitRank", out[each:], 2 + each * (what == "size"), unique, each * (what != "rank"))
    show(status("ncclGroupEnd"))


def refusals():
    """These statuses are from NCCL's source."""
    out, (rank, other) = np.zeros(2, np.int64), all_ranks(2)
    settings = {"magic": 0}, {"blocking": 2}, {"minCTAs": 2}, {"minCTAs": 3, "maxCTAs": 2}, {"maxCTAs": 0}
    show(*(status("ncclCommInitRankConfig", out, 1, unique_id(), 0, configuration(**each)) for each in settings))
    show(status("ncclCommInitAll", np.zeros(5, np.int64), 5, 0), status("ncclCommInitRank", out, 1, UniqueId(), 0))
    show(status("ncclBcast", rank.ones(), 4, FLOAT, 0, rank.communicator, other.stream))
    show(status("ncclSend", rank.ones(), 4, FLOAT, 0, rank.communicator, rank.stream))
    show(status("ncclDevCommCreate", rank.communicator, 0, 0))


def checked(what):
    first, second = ranks = all_ranks(2)
    addresses = [rank.ones() for rank in ranks]
    side = Rank(0, 2, first.communicator)
    pinned = answer("cudaMallocHost", 16)
    if what == "overflow":
        addresses = [rank.put(np.float32([1, 3e38, 1, 1])) for rank in ranks]
    call("cudaMemsetAsync", pinned, 0, 16, second.stream)
    call("ncclGroupStart")
    for rank, address in zip(ranks, addresses, strict=True):
        rank.add(address, 5 if what == "overrun" else 4)
        if what == "group":
            rank.add(address)
    call("ncclGroupEnd")
    if what == "early":
        side.get(addresses[0])
    if what == "barrier":  # The sum orders this fill after that of the other rank.
        call("cudaMemsetAsync", pinned, 1, 16, first.stream)
    if what == "no_barrier":
        call("cudaMemsetAsync", pinned, 1, 16, side.stream)
    show(*(status("cudaStreamSynchronize", rank.stream) for rank in (*ranks, side)))


def unwritten():
    """A result is defined, and the rest of its buffer is not."""
    (rank,) = all_ranks(1)
    rank.do("AllReduce", rank.ones(), target := answer("cudaMalloc", 32), 4, FLOAT, SUM)
    rank.get(target, 8)


def run(line):
    for descriptor, suffix in (1, "out"), (2, "err"):
        os.dup2(os.open(f"{line}.{suffix}", os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
    name, *arguments = line.split()
    globals()[name](*arguments)


call("ncclGetVersion", np.zeros(1, np.int32))  # The children then need not import warplens.
in_children([functools.partial(run, line) for line in sys.argv[1:]])
