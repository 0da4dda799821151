"""The fast paths of memory access, which check a whole warp's addresses at once.

A routine takes the warp, the instruction, the mask of lanes and the addresses, and returns zero after a fault. Data
goes through `Worker.data`, and the host addresses of an atomic through `Worker.hosts`. Whatever is not plainly inside
one window goes to the runtime, which works lane by lane and reports the faults.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from warplens.codegen.host import Host
from warplens.codegen.lowering import WARP
from warplens.codegen.records import offset_of, size_of
from warplens.codegen.state import VECTOR_BYTES, Range, Use, Warp, Worker
from warplens.codegen.writer import TESTS, WORDS, Function, overload, vector, words
from warplens.ir.effects import Space
from warplens.program.addresses import CONSTANT_BANKS, NARROW_MASK, STACK_TOP
from warplens.program.arch import WARP_SIZE

LANE_BY_LANE = "warplens.machine.access.lane_by_lane"
_BYTES_AHEAD = 1024
DATA = offset_of(Worker, "data")


def routine_name(use: Use, space: Space, size: int) -> str:
    return f"{use.name}.{space.name}.{size}"


def has_high_word(space: Space) -> bool:
    return space not in (Space.SHARED, Space.LOCAL)


def window(out: Function, space: Space, high: str, otherwise: str) -> tuple[str, str]:
    """The start and the size of the host memory behind a scalar high word."""
    if space is Space.SHARED:
        return out.get("ptr", WARP, Warp, "shared"), out.get("i64", WARP, Warp, "shared_limit")
    constant = space is Space.CONSTANT
    count = CONSTANT_BANKS if constant else out.get("i32", WARP, Warp, "window_count")
    out.require(out.value(f"icmp ult i32 {high}, {count}"), otherwise)
    table = out.get("ptr", WARP, Warp, "banks" if constant else "windows")
    entry = out.at(table, out.value(f"mul i64 {out.widen(high)}, {size_of(Range)}"))
    return out.get("ptr", entry, Range, "start"), out.get("i64", entry, Range, "size")


@contextmanager
def each_lane(out: Function, mask: str) -> Iterator[str]:
    """A loop over the lanes in `mask`, lowest first."""
    top, end, before, rest = out.fresh(), out.fresh(), out.current, out.fresh("%v")
    back = out.fresh()
    out.branch(out.value(f"icmp ne i32 {mask}, 0"), top, end)
    out.start(top)
    left = out.value(f"phi i32 [{mask}, %{before}], [{rest}, %{back}]")
    yield out.widen(out.call("i32", "llvm.cttz.i32", ("i32", left), ("i1", "true")))
    out.jump(back)
    out.start(back)
    out.do(f"{rest} = and i32 {left}, {out.value(f'sub i32 {left}, 1')}")
    out.branch(out.value(f"icmp ne i32 {rest}, 0"), top, end)
    out.start(end)


def lane_word(out: Function, worker: str, field_offset: int, lane: str, type: str = "i32", stride: int = 4) -> str:
    return out.load(type, out.at(worker, field_offset), out.value(f"mul i64 {lane}, {stride}"))


def store_lane(out: Function, worker: str, lane: str, target: str, size: int) -> None:
    element = f"i{8 * min(size, 4)}"
    for word in range(max(size // 4, 1)):
        out.store(element, lane_word(out, worker, DATA + VECTOR_BYTES * word, lane, element), target, 4 * word, 1)


def prefetch(out: Function, pointer: str, offset: int) -> None:
    """The warps that come next usually want what follows, and the host can't see that far ahead."""
    place = out.at(pointer, offset + _BYTES_AHEAD)
    out.call("void", "llvm.prefetch.p0", ("ptr", place), ("i32", "0"), ("i32", "3"), ("i32", "1"))


def routine(name: str, host: Host) -> Function:
    use, space, size = name.split(".")
    return _Routine(name, Use[use], Space[space], int(size), host).out


class _Routine:
    def __init__(self, name: str, use: Use, space: Space, size: int, host: Host) -> None:
        addresses = [f"{WORDS} %given", *[f"{WORDS} %high"] * has_high_word(space)]
        out = self.out = Function(name, "i64", [f"ptr {WARP}", "i64 %pc", "i32 %mask", *addresses])
        self.size, self.count, self.element = size, max(size // 4, 1), f"i{8 * min(size, 4)}"
        self.group, self.permute = host.permute or (8, "")
        self.worker = out.get("ptr", WARP, Warp, "worker")
        # A shared address may have its block's rank in the cluster above it.
        out.do(f"%low = and {WORDS} %given, splat (i32 {NARROW_MASK if space is Space.SHARED else -1})")
        out.require(out.value("icmp ne i32 %mask, 0"), "done")
        out.store(WORDS, "%low", self.worker, offset_of(Worker, "low"), 64)
        if has_high_word(space):
            out.store(WORDS, "%high", self.worker, offset_of(Worker, "high"), 64)
        self.first = out.widen(out.call("i32", "llvm.cttz.i32", ("i32", "%mask"), ("i1", "true")))
        if space is Space.LOCAL:
            self._local(use)
        else:
            self._check(space)
            if space is Space.GLOBAL and use is not Use.ATOMIC:
                self._prefetch()
            {Use.STORE: self._store, Use.ATOMIC: self._locate}.get(use, self._load)()
        out.start("slow")
        warp = out.value(f"ptrtoint ptr {WARP} to i64")
        out.do(
            f"ret i64 {out.call_runtime(LANE_BY_LANE, warp, '%pc', out.widen('%mask'), space.value, size, use.value)}"
        )
        out.start("done")
        out.do("ret i64 1")

    def _require_none(self, tests: str, otherwise: str, likely: bool = True) -> None:
        among = self.out.value(f"and i32 {self.out.mask(tests)}, %mask")
        self.out.require(self.out.value(f"icmp eq i32 {among}, 0"), otherwise, likely)

    def _check(self, space: Space) -> None:
        out, high = self.out, ""
        if has_high_word(space):
            high = lane_word(out, self.worker, offset_of(Worker, "high"), self.first)
        self.start, self.limit = window(out, space, high, "slow")
        out.require(out.value(f"icmp uge i64 {self.limit}, {self.size}"), "slow")
        self.last = out.value(f"trunc i64 {out.value(f'sub i64 {self.limit}, {self.size}')} to i32")
        # Rotating moves any misaligned bits to the top, so that one comparison checks both.
        shift = f"splat (i32 {self.size.bit_length() - 1})"
        turned = out.call(WORDS, f"llvm.fshr.{overload(WORDS)}", (WORDS, "%low"), (WORDS, "%low"), (WORDS, shift))
        bad = out.value(
            f"icmp ugt {WORDS} {turned}, {out.splat('i32', out.value(f'udiv i32 {self.last}, {self.size}'))}"
        )
        if high:
            bad = out.value(f"or {TESTS} {bad}, {out.value(f'icmp ne {WORDS} %high, ' + out.splat('i32', high))}")
        self._require_none(bad, "slow")

    def _prefetch(self) -> None:
        out = self.out
        first = out.at(self.start, out.widen(lane_word(out, self.worker, offset_of(Worker, "low"), self.first)))
        for line in range(0, min(self.size, 8) * WARP_SIZE, 64):
            prefetch(out, first, line)

    def _bases(self, highest: str, alignment: int = 1) -> tuple[list[str], str]:
        """For each group of lanes, the host address of its first lane's data; and each lane's distance from that."""
        out, bases = self.out, []
        for lane in range(0, WARP_SIZE, self.group):
            low = out.value(f"extractelement {WORDS} %low, i32 {lane}")
            bases.append(
                out.value(f"and i32 {out.call('i32', 'llvm.umin.i32', ('i32', low), ('i32', highest))}, {-alignment}")
            )
        spread = out.concatenate("i32", self.group, [out.splat("i32", base, self.group) for base in bases])
        return [out.at(self.start, out.widen(base)) for base in bases], out.value(f"sub {WORDS} %low, {spread}")

    def _consecutive(self, otherwise: str) -> Iterator[tuple[str, str]]:
        """If the lanes of each group are neighbours in memory: each group's pointer and mask of elements."""
        out = self.out
        pointers, distances = self._bases(self.last)
        expected = words([lane % self.group * self.size for lane in range(WARP_SIZE)])
        self._require_none(out.value(f"icmp ne {WORDS} {distances}, {expected}"), otherwise, likely=False)
        tests = out.value(f"bitcast i32 %mask to {TESTS}")
        for number, pointer in enumerate(pointers):
            lanes = [number * self.group + i // self.count for i in range(self.group * self.count)]
            yield pointer, out.pick("i1", WARP_SIZE, tests, lanes)

    def _deliver(self, vectors: list[str], element: str) -> None:
        for word, value in enumerate(vectors):
            extended = value if element == "i32" else self.out.value(f"zext {vector(element)} {value} to {WORDS}")
            self.out.store(WORDS, extended, self.worker, DATA + VECTOR_BYTES * word, 64)
        self.out.jump("done")

    def _load(self) -> None:
        out, length = self.out, self.group * self.count
        if self.size > 4 or not self.permute:
            type, parts = vector(self.element, length), []
            for pointer, mask in self._consecutive("near"):
                arguments = ("ptr", pointer), (vector("i1", length), mask), (type, "zeroinitializer")
                parts.append(out.call(type, f"llvm.masked.load.{overload(type)}.p0", *arguments))
            columns = [
                [out.pick(self.element, length, p, range(w, length, self.count)) for p in parts]
                for w in range(self.count)
            ]
            self._deliver([out.concatenate(self.element, self.group, column) for column in columns], self.element)
            out.start("near")
        if self.permute:
            self._load_near(self.permute)
            out.start("scattered")
        self._gather()

    def _load_near(self, permute: str) -> None:
        """If each group's data lies within one host vector of its first lane's, load that vector and rearrange it."""
        out, type = self.out, vector("i32", self.group)
        span = 4 * (self.group + self.count - 1)
        out.require(out.value(f"icmp uge i64 {self.limit}, {span}"), "scattered")
        pointers, distances = self._bases(
            out.value(f"trunc i64 {out.value(f'sub i64 {self.limit}, {span}')} to i32"), 4
        )
        self._require_none(out.value(f"icmp uge {WORDS} {distances}, splat (i32 {4 * self.group})"), "scattered", False)
        indices, vectors = out.value(f"lshr {WORDS} {distances}, splat (i32 2)"), []
        for word in range(self.count):
            parts = []
            for number, pointer in enumerate(pointers):
                index = out.pick("i32", WARP_SIZE, indices, range(number * self.group, (number + 1) * self.group))
                parts.append(out.call(type, permute, (type, out.load(type, pointer, 4 * word, 1)), (type, index)))
            vectors.append(out.concatenate("i32", self.group, parts))
        if self.size < 4:
            shifts = out.value(f"shl {WORDS} {out.value(f'and {WORDS} {distances}, splat (i32 3)')}, splat (i32 3)")
            shifted = out.value(f"lshr {WORDS} {vectors[0]}, {shifts}")
            vectors = [out.value(f"and {WORDS} {shifted}, splat (i32 {(1 << 8 * self.size) - 1})")]
        self._deliver(vectors, "i32")

    def _gather(self) -> None:
        out = self.out
        if self.size == 4:
            self._gather_words()
            return
        with each_lane(out, "%mask") as lane:
            source = out.at(self.start, out.widen(lane_word(out, self.worker, offset_of(Worker, "low"), lane)))
            target = out.at(self.worker, out.value(f"mul i64 {lane}, 4"))
            for word in range(self.count):
                value = out.load(self.element, source, 4 * word, 1)
                value = value if self.size >= 4 else out.value(f"zext {self.element} {value} to i32")
                out.store("i32", value, target, DATA + VECTOR_BYTES * word)
        out.jump("done")

    def _gather_words(self) -> None:
        """Without a branch, and into a vector at once. Lanes that are off read the window's first word."""
        out, result = self.out, "poison"
        offsets = out.value(
            f"select {TESTS} {out.value(f'bitcast i32 %mask to {TESTS}')}, {WORDS} %low, {WORDS} zeroinitializer"
        )
        out.store(WORDS, offsets, self.worker, offset_of(Worker, "low"), 64)
        for lane in range(WARP_SIZE):
            place = out.at(self.worker, offset_of(Worker, "low") + 4 * lane)
            word = out.load("i32", self.start, out.widen(out.value(f"load volatile i32, ptr {place}")))
            result = out.value(f"insertelement {WORDS} {result}, i32 {word}, i32 {lane}")
        self._deliver([result], "i32")

    def _store(self) -> None:
        out, length = self.out, self.group * self.count
        type = vector(self.element, length)
        pieces = []
        for number, (pointer, mask) in enumerate(self._consecutive("scattered")):
            offsets = (DATA + VECTOR_BYTES * word + 4 * self.group * number for word in range(self.count))
            rows = [out.load(vector("i32", self.group), self.worker, offset, 4 * self.group) for offset in offsets]
            order = [i % self.count * self.group + i // self.count for i in range(length)]
            value = out.pick("i32", length, out.concatenate("i32", self.group, rows), order)
            value = value if self.size >= 4 else out.value(f"trunc {vector('i32', length)} {value} to {type}")
            pieces.append((value, pointer, mask))
        out.require(out.value("icmp eq i32 %mask, -1"), "partly")  # A masked store is slow on many processors.
        for value, pointer, _ in pieces:
            out.store(type, value, pointer, align=1)
        out.jump("done")
        out.start("partly")
        for value, pointer, mask in pieces:
            arguments = (type, value), ("ptr", pointer), (vector("i1", length), mask)
            out.call("void", f"llvm.masked.store.{overload(type)}.p0", *arguments)
        out.jump("done")
        out.start("scattered")
        with each_lane(out, "%mask") as lane:
            target = out.at(self.start, out.widen(lane_word(out, self.worker, offset_of(Worker, "low"), lane)))
            store_lane(out, self.worker, lane, target, self.size)
        out.jump("done")

    def _locate(self) -> None:
        out, wide = self.out, vector("i64")
        start = out.splat("i64", out.value(f"ptrtoint ptr {self.start} to i64"))
        hosts = out.value(f"add {wide} {start}, {out.value(f'zext {WORDS} %low to {wide}')}")
        out.store(wide, hosts, self.worker, offset_of(Worker, "hosts"), 64)
        out.jump("done")

    def _local(self, use: Use) -> None:
        """The lanes' words at one address are neighbours, so a spill is a vector's move."""
        out = self.out
        if self.size < 4 or use is Use.ATOMIC:
            out.jump("slow")
            return
        low, lowest = (
            lane_word(out, self.worker, offset_of(Worker, "low"), self.first),
            out.get("i32", WARP, Warp, "stack_limit"),
        )
        self._require_none(out.value(f"icmp ne {WORDS} %low, {out.splat('i32', low)}"), "slow")
        out.require(out.value(f"icmp uge i32 {low}, {lowest}"), "slow")
        out.require(out.value(f"icmp ule i32 {low}, {STACK_TOP - self.size}"), "slow")
        out.require(out.value(f"icmp eq i32 {out.value(f'and i32 {low}, {self.size - 1}')}, 0"), "slow")
        distance = out.value(f"mul i64 {out.widen(out.value(f'sub i32 {low}, {lowest}'))}, {WARP_SIZE}")
        row = out.at(out.get("ptr", WARP, Warp, "local"), distance)
        olds = [out.load(WORDS, row, VECTOR_BYTES * word, 64) for word in range(self.count)]
        if use is Use.LOAD:
            self._deliver(olds, "i32")
            return
        tests = out.value(f"bitcast i32 %mask to {TESTS}")
        for word, old in enumerate(olds):
            new = out.load(WORDS, self.worker, DATA + VECTOR_BYTES * word, 64)
            out.store(
                WORDS, out.value(f"select {TESTS} {tests}, {WORDS} {new}, {WORDS} {old}"), row, VECTOR_BYTES * word, 64
            )
        out.jump("done")
