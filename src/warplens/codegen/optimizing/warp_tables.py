"""Keep the scalars of a block's warps in tables on the stack, for as long as the warps run in lockstep.

A table has each warp's copy of one *word* of the `Warp`, which is named by its offset. So one vector load or store
serves all warps. Only the words that some trace uses get a table. The warps' own copies are stale until `write_back`.
"""

from collections.abc import Mapping

from warplens.codegen.lowering import windows
from warplens.codegen.lowering.values import WARP
from warplens.codegen.optimizing.traces import Trace, pattern_words
from warplens.native.records import offset_of
from warplens.native.writer import FunctionWriter, vector
from warplens.runtime.state import Block, Warp


def warp_at(out: FunctionWriter, number: str) -> str:
    """Return the pointer to a warp of the running block."""
    return windows.lane_word(out, out.field("ptr", WARP, Warp, "block"), offset_of(Block, "warps"), number, "ptr", 8)


class WarpTables:
    """The tables for a region's `traces`, in blocks of `warps` warps. Each table is padded to `length` words.

    The words of a register that needs a stride pattern to be a scalar are held only where it has one.
    """

    def __init__(self, out: FunctionWriter, traces: Mapping[int, Trace], warps: int, length: int) -> None:
        self._out = out
        self._warps = range(warps)
        self._patterned: dict[int, set[int]] = {}
        self._written = {word for trace in traces.values() for word in trace.words}
        self._always: set[int] = set()
        for start, trace in traces.items():
            self._patterned[start] = pattern_words(trace.before)
            self._patterned.setdefault(trace.end, pattern_words(trace.expected))
            self._always |= {*trace.leaves.values()} - pattern_words(trace.before)
            self._always |= trace.words.keys() - pattern_words(trace.expected)
        used = self._written.union(*(trace.leaves.values() for trace in traces.values()))
        self.tables = {word: out.variable(vector("i32", length)) for word in sorted(used)}

    def place(self, word: int, number: str) -> str:
        """Return the pointer to one warp's entry in a table."""
        return self._out.value(f"getelementptr i32, ptr {self.tables[word]}, i64 {number}")

    def fill(self, pc: int) -> None:
        """Copy the words from warps that are about to run the instruction `pc`."""
        out = self._out
        with out.loop(self._warps) as number:
            warp = warp_at(out, number)
            for word in self._held_at(pc):
                out.store("i32", out.load("i32", warp, word), self.place(word, number))

    def write_back(self, pc: int) -> None:
        """Give the warps their words, and have them resume in optimized code at the instruction `pc`."""
        out = self._out
        with out.loop(self._warps) as number:
            warp = warp_at(out, number)
            for word in (word for word in self._held_at(pc) if word in self._written):
                out.store("i32", out.load("i32", self.place(word, number)), warp, word)
            for field in ("pc", "resumes_at"):
                out.store("i64", pc, warp, offset_of(Warp, field))

    def _held_at(self, pc: int) -> list[int]:
        return [word for word in self.tables if word in self._always or word in self._patterned[pc]]
