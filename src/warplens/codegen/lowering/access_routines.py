"""Emit the fast paths of memory access, which check all of a warp's addresses at once.

A routine takes the warp, the instruction, the mask of lanes and the addresses, and returns zero after a fault. Data
passes through `WorkerState.data`, and the host addresses of an atomic through `WorkerState.hosts`. An access that is
not plainly inside one window goes to the runtime, which works lane by lane and reports any fault.

A *group* is as many lanes as one host vector holds, and a *part* is one group's share of a value.
"""

import functools
from collections.abc import Sequence

from warplens.codegen.lowering.idioms import gather
from warplens.codegen.lowering.prefetching import LINE_BYTES, prefetch_if_steady, runs_hint
from warplens.codegen.lowering.runs import Indices, Runs
from warplens.codegen.lowering.values import WARP, WHOLE_WARP, Lowering
from warplens.codegen.lowering.vectors import WORDS, warp_vector
from warplens.codegen.lowering.windows import (
    DATA,
    ROWS,
    STRONG,
    each_lane,
    has_high_word,
    lane_word,
    load_rows,
    undivided,
    window,
)
from warplens.ir.effects import Space
from warplens.native.host import Host
from warplens.native.records import offset_of
from warplens.native.writer import FunctionWriter, overload, vector, words
from warplens.program.addresses import NARROW_MASK, STACK_TOP, Window
from warplens.program.arch import WARP_SIZE
from warplens.runtime.state import VECTOR_BYTES, Use, Warp, WorkerState
from warplens.runtime.units.access import lane_by_lane


def routine(name: str, host: Host) -> FunctionWriter:
    """Emit the access routine that a symbol such as `LOAD.GLOBAL.4` names."""
    use, space, size = name.removeprefix(STRONG).split(".")
    return _AccessRoutine(name, Use.LOAD if use == ROWS else Use[use], Space[space], int(size), host).out


class _AccessRoutine:
    """Emits one routine into `out`. Inactive lanes take the first active lane's address, so checks need no mask."""

    def __init__(self, name: str, use: Use, space: Space, size: int, host: Host) -> None:
        addresses = [f"{WORDS} %given", f"{WORDS} %high"] if has_high_word(space) else [f"{WORDS} %given"]
        out = self.out = FunctionWriter(name, "i64", [f"ptr {WARP}", "i64 %pc", "i32 %mask", *addresses])
        self.size = size
        self.alignment = 4 if name.startswith(ROWS) else size
        self.count = max(size // 4, 1)
        self.element = f"i{8 * min(size, 4)}"
        self.space = space
        self.host = host
        self.values = Lowering(out, host, "%mask", host.vector_lanes)
        self.width = host.vector_lanes
        self.type = vector("i32", host.vector_lanes)
        self.worker = out.field("ptr", WARP, Warp, "worker")
        # A shared address may have its block's rank in the cluster above it.
        out.do(f"%low = and {WORDS} %given, splat (i32 {NARROW_MASK if space is Space.SHARED else -1})")
        out.require(out.value("icmp ne i32 %mask, 0"), "done")
        self.first = out.widen(out.lowest_lane("%mask"))
        fields = ["low", "high"] if has_high_word(space) else ["low"]
        given = [self._parts(f"%{field}") for field in fields]
        out.require(out.value(f"icmp eq i32 %mask, {WHOLE_WARP}"), "partly", likely=False)
        is_strong = name.startswith(STRONG)
        if space is not Space.LOCAL and use is not Use.ATOMIC and not is_strong:
            self._move_adjacent(use, *given)
        self.lows, *highs = self._fill_inactive(fields, given)
        if space is Space.LOCAL:
            self._local(use)
        else:
            if space is Space.GENERIC:
                self.values.require_none(
                    self._each("xor", highs[0], Window.LOCAL.value), WHOLE_WARP, "not_local", likely=False
                )
                self._local(use)
                out.start("not_local")
            self._check(*highs)
            if space is Space.GLOBAL and use is not Use.ATOMIC:
                apart = 1 if name.startswith(ROWS) else min(LINE_BYTES // size, 8)  # A row may have its own line.
                lanes = sorted({*range(0, WARP_SIZE, apart), WARP_SIZE - 1})
                prefetch_if_steady(out, "%pc", self._address(self.first), map(self._address, lanes))
            if is_strong:
                self._move_scalars(use)
            else:
                {Use.STORE: self._store, Use.ATOMIC: self._locate}.get(use, self._load)()
        out.start("slow")
        if name.startswith(ROWS):
            out.do("ret i64 0")
            out.start(out.fresh())
        warp = out.value(f"ptrtoint ptr {WARP} to i64")
        out.do(
            f"ret i64 {out.call_native(lane_by_lane, warp, '%pc', out.widen('%mask'), space.value, size, use.value)}"
        )
        out.start("done")
        out.do("ret i64 1")

    def _hint(self, in_runs: bool) -> None:
        """Tell optimized code whether to expect that an instruction's global words lie in runs."""
        if self.space is Space.GLOBAL:
            self.out.store("i32", int(in_runs), runs_hint(self.out, "%pc"))

    def _parts(self, words: str) -> list[str]:
        return [self.out.pick("i32", WARP_SIZE, words, self.values.lanes_of(group)) for group in self.values.groups]

    def _fill_inactive(self, fields: list[str], given: list[list[str]]) -> list[list[str]]:
        """Return the parts of the `low` and `high` words with inactive lanes filled in, and save them in the worker.

        A whole warp comes from the current basic block, and any other by the label `partly`.
        """
        out = self.out
        values = self.values
        offsets = [offset_of(WorkerState, field) for field in fields]
        whole = out.current
        out.jump("filled")
        out.start("partly")
        tests = [values.predicate("%mask", group) for group in values.groups]
        mixed = []
        for field, offset, parts in zip(fields, offsets, given, strict=True):
            out.store(WORDS, f"%{field}", self.worker, offset, 64)
            first = out.splat("i32", lane_word(out, self.worker, offset, self.first), self.width)
            mixed.append([self._chosen(test, first, part) for test, part in zip(tests, parts, strict=True)])
        out.jump("filled")
        out.start("filled")
        filled = [
            [out.value(f"phi {self.type} [{a}, %{whole}], [{b}, %partly]") for a, b in zip(*both, strict=True)]
            for both in zip(given, mixed, strict=True)
        ]
        for offset, parts in zip(offsets, filled, strict=True):
            for group, part in enumerate(parts):
                values.store_part(part, self.worker, offset, group)
        return filled

    def _move_adjacent(self, use: Use, lows: list[str], highs: Sequence[str] = ()) -> None:
        """If the lanes of each group are adjacent in memory and valid, move whole vectors and finish."""
        out = self.out
        length = self.width * self.count
        run = self.width * self.size
        steps = words(range(0, run, self.size))
        distances = [self._each("sub", [low], self._broadcast_first(low))[0] for low in lows]
        wrong = [*self._each("xor", distances, steps), *self._differences(highs)]
        self.values.require_none(wrong, WHOLE_WARP, "not_adjacent", likely=False)
        start, limit = window(out, self.space, self._first_word(highs[0]) if highs else "", "not_adjacent")
        pointers = []
        for first in map(self._first_word, lows):
            out.require(out.ends_within(out.widen(first), run, limit), "not_adjacent")
            out.require(out.has_remainder(first, self.alignment, 0), "not_adjacent")
            pointers.append(out.at(start, out.widen(first)))
        if self.space is Space.GLOBAL:
            lines = (out.at(pointer, line) for pointer in pointers for line in range(0, run, LINE_BYTES))
            prefetch_if_steady(out, "%pc", pointers[0], lines)
        type = vector(self.element, length)
        if use is Use.STORE:
            for group, pointer in enumerate(pointers):
                out.store(type, self._interleaved(group), pointer, align=1)
            out.jump("done")
        else:
            loaded = [out.load(type, pointer, align=1) for pointer in pointers]
            loaded = loaded if self.size >= 4 else [out.value(f"zext {type} {each} to {self.type}") for each in loaded]
            each_word = [range(word, length, self.count) for word in range(self.count)]
            self._deliver([[out.pick("i32", length, each, lanes) for lanes in each_word] for each in loaded])
        out.start("not_adjacent")

    def _interleaved(self, group: int) -> str:
        """Return the data that a group stores, one lane's bytes after another's."""
        out = self.out
        length = self.width * self.count
        rows = [self.values.load_part(self.worker, DATA + VECTOR_BYTES * word, group) for word in range(self.count)]
        order = [i % self.count * self.width + i // self.count for i in range(length)]
        value = out.pick("i32", length, out.concatenate("i32", self.width, rows), order)
        return value if self.size >= 4 else out.value(f"trunc {self.type} {value} to {vector(self.element, length)}")

    def _differences(self, parts: Sequence[str]) -> list[str]:
        """Return vectors that are zero if all the lanes of some parts, if any, are equal."""
        return self._each("xor", parts, self._broadcast_first(parts[0])) if parts else []

    def _each(self, op: str, parts: Sequence[str], other: str | int) -> list[str]:
        """Apply a binary LLVM instruction to each part, with `other` as its second operand."""
        other = f"splat (i32 {other})" if isinstance(other, int) else other
        return [self.out.value(f"{op} {self.type} {part}, {other}") for part in parts]

    def _joined(self, parts: Sequence[str]) -> str:
        """Return the bitwise OR of the parts."""
        return functools.reduce(lambda a, b: self._each("or", [a], b)[0], parts)

    def _first_word(self, part: str) -> str:
        return self.out.value(f"extractelement {self.type} {part}, i32 0")

    def _broadcast_first(self, part: str) -> str:
        return self.out.pick("i32", self.width, part, [0] * self.width)

    def _greater(self, a: str, b: str) -> str:
        return self.out.call(self.type, f"llvm.umax.{overload(self.type)}", (self.type, a), (self.type, b))

    def _overruns(self, size: int, otherwise: str) -> str:
        """Return a vector that is zero if every lane has `size` bytes before the window's end.

        Branch to `otherwise` if the whole window is smaller than that.
        """
        out = self.out
        out.require(out.value(f"icmp uge i64 {self.limit}, {size}"), otherwise)
        last = out.splat("i32", out.narrow(out.value(f"sub i64 {self.limit}, {size}")), self.width)
        return self._each("xor", [self._greater(self.highest, last)], last)[0]

    def _check(self, highs: Sequence[str] = ()) -> None:
        """Find the window, and take the slow path unless all lanes are in that window, in bounds and aligned."""
        self.start, self.limit = window(self.out, self.space, self._first_word(highs[0]) if highs else "", "slow")
        self.highest = functools.reduce(self._greater, self.lows)
        wrong = [self._overruns(self.size, "slow"), *self._each("and", [self._joined(self.lows)], self.alignment - 1)]
        self.values.require_none([*wrong, *self._differences(highs)], WHOLE_WARP, "slow")

    def _address(self, lane: int | str) -> str:
        """Return the host pointer of one lane."""
        return self.out.at(
            self.start, self.out.widen(lane_word(self.out, self.worker, offset_of(WorkerState, "low"), lane))
        )

    def _pointers(self, parts: list[str]) -> list[str]:
        """Return, for each part of some offsets, the host pointer of its first lane."""
        return [self.out.at(self.start, self.out.widen(self._first_word(part))) for part in parts]

    def _deliver(self, groups: Sequence[Sequence[str]]) -> None:
        """Store the loaded words of each group in `WorkerState.data`, and finish."""
        for group, parts in enumerate(groups):
            for word, part in enumerate(parts):
                self.values.store_part(part, self.worker, DATA + VECTOR_BYTES * word, group)
        self.out.jump("done")

    def _load(self) -> None:
        """Emit the strategies for a load, from the cheapest to the most general. Each falls through to the next."""
        out = self.out
        if self.host.permute and (self.size <= 4 or self.space in (Space.SHARED, Space.CONSTANT)):
            self._load_near(self.host.permute[1])
            out.start("scattered")
        if self.size == 4 and self.host.permute:
            runs = Runs(self.values, (self.start, self.limit), Indices(self.lows), "apart")
            self._hint(in_runs=True)
            self._deliver([[part] for part in runs.load()])
            out.start("apart")
            self._hint(in_runs=False)
            self._deliver(
                [[gather(out, self.host, self.start, i, self.width)] for i in self._each("lshr", self.lows, 2)]
            )
            return
        sources = ([*map(self._address, self.values.lanes_of(group))] for group in self.values.groups)
        self._deliver([load_rows(out, pointers, self.size, is_undivided=True) for pointers in sources])

    def _load_near(self, permute: str) -> None:
        """If each group's data lies within one host vector of its first lane's, load that vector and rearrange it."""
        out = self.out
        bases = self._each("and", list(map(self._broadcast_first, self.lows)), -4)
        distances = [self._each("sub", [low], base)[0] for low, base in zip(self.lows, bases, strict=True)]
        wrong = [
            self._overruns(4 * (self.width + self.count - 1), "scattered"),
            *self._each("and", [self._joined(distances)], -4 * self.width),
        ]
        self.values.require_none(wrong, WHOLE_WARP, "scattered", likely=False)
        groups = []
        for pointer, distance in zip(self._pointers(bases), distances, strict=True):
            index = self.type, self._each("lshr", [distance], 2)[0]
            rows = (out.load(self.type, pointer, 4 * word, 1) for word in range(self.count))
            parts = [out.call(self.type, permute, (self.type, row), index) for row in rows]
            if self.size < 4:
                [shifts] = self._each("shl", self._each("and", [distance], 3), 3)
                parts = self._each("and", self._each("lshr", parts, shifts), (1 << 8 * self.size) - 1)
            groups.append(parts)
        self._deliver(groups)

    def _chosen(self, is_second: str, first: str, second: str) -> str:
        return self.out.value(
            f"select {vector('i1', self.width)} {is_second}, {self.type} {second}, {self.type} {first}"
        )

    def _store(self) -> None:
        """Store lane by lane, each in one access so that it is not torn. The code for a whole warp is unrolled."""
        out = self.out
        type = vector(self.element, self.count)
        rows = out.at(self.worker, DATA)
        if self.count > 1:
            rows = out.variable(vector("i32", WARP_SIZE * self.count))
            for group in self.values.groups:
                offset = group * self.width * self.size
                out.store(vector("i32", self.width * self.count), self._interleaved(group), rows, offset, 32)

        def store(lane: int | str) -> None:
            value = lane_word(out, rows, 0, lane, type, 4 * self.count)
            out.do(f"store {undivided(self.size)}{type} {value}, ptr {self._address(lane)}, align 1")

        out.require(out.value(f"icmp eq i32 %mask, {WHOLE_WARP}"), "some_lanes", likely=False)
        for number in range(WARP_SIZE):
            store(number)
        out.jump("done")
        out.start("some_lanes")
        with each_lane(out, "%mask") as lane:
            store(lane)
        out.jump("done")

    def _move_scalars(self, use: Use) -> None:
        """Load or store lane by lane, as integers. AArch64 may tear the elements of its vector accesses apart."""
        out = self.out
        scalar = f"i{8 * self.size}"
        with each_lane(out, "%mask") as lane:
            place = self._address(lane)
            column = out.at(self.worker, out.value(f"mul i64 {lane}, 4"))
            offsets = [DATA + VECTOR_BYTES * word for word in range(self.count)]
            if use is Use.STORE:
                whole = "0"
                for word, offset in enumerate(offsets):
                    wide = out.value(f"zext i32 {out.load('i32', column, offset)} to {scalar}")
                    whole = out.value(f"or {scalar} {whole}, {out.value(f'shl {scalar} {wide}, {32 * word}')}")
                out.do(f"store volatile {scalar} {whole}, ptr {place}")
            else:
                whole = out.value(f"load volatile {scalar}, ptr {place}")
                for word, offset in enumerate(offsets):
                    shifted = out.value(f"lshr {scalar} {whole}, {32 * word}")
                    out.store("i32", out.value(f"trunc {scalar} {shifted} to i32"), column, offset)
        out.jump("done")

    def _locate(self) -> None:
        """Leave each lane's host address in `WorkerState.hosts`, where an atomic finds it."""
        out = self.out
        wide = warp_vector("i64")
        first = out.value(f"ptrtoint ptr {self.start} to i64")
        if not self.host.is_x86:
            out.require(out.has_remainder(out.narrow(first), self.size, 0), "slow")
        start = out.splat("i64", first, WARP_SIZE)
        offsets = out.value(f"zext {WORDS} %low to {wide}")
        hosts = out.value(f"add {wide} {start}, {offsets}")
        out.store(wide, hosts, self.worker, offset_of(WorkerState, "hosts"), 64)
        out.jump("done")

    def _local(self, use: Use) -> None:
        """Access the stack.

        All lanes' words at one address are adjacent in the host's memory, so a spill is a vector move.
        """
        out = self.out
        if use is Use.ATOMIC:
            out.jump("slow")
            return
        low = self._first_word(self.lows[0])
        lowest = out.field("i32", WARP, Warp, "stack_limit")
        self.values.require_none(self._differences(self.lows), WHOLE_WARP, "slow")
        out.require(out.value(f"icmp uge i32 {low}, {lowest}"), "slow")
        out.require(out.value(f"icmp ule i32 {low}, {STACK_TOP - self.size}"), "slow")
        out.require(out.has_remainder(low, self.size, 0), "slow")
        depth = out.widen(out.value(f"sub i32 {low}, {lowest}"))
        distance = out.value(f"mul i64 {out.value(f'and i64 {depth}, -4')}, {WARP_SIZE}")
        row = out.at(out.field("ptr", WARP, Warp, "local"), distance)
        values = self.values
        offsets = range(0, VECTOR_BYTES * self.count, VECTOR_BYTES)
        shifts = out.splat("i32", out.value(f"shl i32 {out.value(f'and i32 {low}, 3')}, 3"), self.width)
        piece = (1 << 8 * self.size) - 1
        if use is not Use.STORE:
            groups = [[values.load_part(row, offset, group) for offset in offsets] for group in values.groups]
            if self.size < 4:
                groups = [self._each("and", self._each("lshr", parts, shifts), piece) for parts in groups]
            self._deliver(groups)
            return
        for group in values.groups:
            tests = values.predicate("%mask", group)
            for offset in offsets:
                new = values.load_part(self.worker, DATA + offset, group)
                if self.size < 4:
                    old = values.load_part(row, offset, group)
                    changes = self._each("and", self._each("xor", self._each("lshr", [old], shifts), new), piece)
                    [new] = self._each("xor", self._each("shl", changes, shifts), old)
                values.blend_part(new, tests, row, offset, group)
        out.jump("done")
