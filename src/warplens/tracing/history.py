"""A launch's recorded steps, and the registers at any *moment*. A moment is the index of the step that comes next."""

import bisect
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warplens.errors import KernelFault
from warplens.launch.launch import Launch
from warplens.program.operands import Register
from warplens.tracing.recording import ENTRY, Chunk
from warplens.tracing.steps import Step, StepDecoder

WarpName = tuple[int, int]
"""A block's number, and a warp's number within that block."""

MAX_STEPS = 2_000_000


class History:
    """All the steps that have been recorded, in the order in which they ran. `entries` has a `StepEntry` for each."""

    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.decoder = StepDecoder(launch)
        self._entries = np.zeros(0, ENTRY)
        self._count = 0
        self.is_cut_short = False
        """Whether the launch has made more steps than were recorded."""
        self._starts: list[int] = []
        self._words: list[NDArray[np.uint32]] = []
        self._moments: dict[WarpName, list[NDArray[np.intp]]] = {}

    def record(self, chunks: Iterable[Chunk]) -> KernelFault | None:
        """Add all the steps of a run, and return the fault that ended it, if any."""
        try:
            for chunk in chunks:
                self.add(chunk)
        except KernelFault as fault:
            return fault
        return None

    def add(self, chunk: Chunk) -> None:
        """Append a chunk of steps, and index them by warp."""
        if not (count := len(chunk.entries)):
            return
        if self._count + count > len(self._entries):
            self._entries = np.concatenate([self.entries, np.zeros(max(self._count, count), ENTRY)])
        self._entries[self._count : self._count + count] = chunk.entries
        self._starts.append(self._count)
        self._words.append(chunk.words)
        keys = chunk.entries["block"] * 32 + chunk.entries["warp"]
        listed = self.decoder.is_listed[chunk.entries["pc"]]
        for key in np.unique(keys).tolist():
            self._moments.setdefault(divmod(key, 32), []).append(self._count + np.flatnonzero((keys == key) & listed))
        self._count += count

    @property
    def entries(self) -> NDArray[Any]:
        return self._entries[: self._count]

    @property
    def warps(self) -> list[WarpName]:
        return sorted(self._moments)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, moment: int) -> Step:
        return Step(self.decoder, self.entries[moment].item(), self._words[bisect.bisect(self._starts, moment) - 1])

    def __iter__(self) -> Iterator[Step]:
        for start, end, words in zip(self._starts, [*self._starts[1:], self._count], self._words, strict=False):
            yield from self.decoder.steps(Chunk(self._entries[start:end], words))

    def moments(self, warp: WarpName) -> NDArray[np.intp]:
        """Return the moments of a warp's steps, leaving out those inside `printf` and other added code."""
        pieces = self._moments.get(warp, [np.zeros(0, np.intp)])
        pieces[:] = [np.concatenate(pieces)] if len(pieces) > 1 else pieces
        return pieces[0]

    def before(self, warp: WarpName, moment: int) -> NDArray[np.intp]:
        """Return the moments of all of a warp's steps before a moment, including those in added code."""
        entries = self.entries[:moment]
        return np.flatnonzero((entries["warp"] == warp[1]) & (entries["block"] == warp[0]))

    def registers(self, warp: WarpName, moment: int) -> dict[Register, NDArray[np.uint32]]:
        """Return the registers that were given or written before a moment.

        A step records all lanes of its destinations, so the last write of each register is enough.
        """
        moments = self.before(warp, moment)
        last = np.full(len(self.decoder.instructions), -1)
        np.maximum.at(last, self.entries["pc"][moments], moments)
        newest = {r: at for at in np.sort(last[last >= 0]).tolist() for r in self.decoder.writes[self._pc(at)]}
        return self.launch.registers | {
            register: self[at].internal.registers[register] for register, at in newest.items()
        }

    def writers(self, warp: WarpName, register: Register) -> NDArray[np.intp]:
        """Return the moments of a warp's steps that have a register as a destination."""
        moments = self.before(warp, len(self))
        writes = np.array([register in some for some in self.decoder.writes])
        return np.asarray(moments[writes[self.entries["pc"][moments]]])

    def writer(self, warp: WarpName, moment: int, register: Register, lanes: int) -> int | None:
        """Return the moment of the last step before `moment` that wrote a register in any of the given lanes."""
        moments = self.writers(warp, register)
        wrote = self.entries["executed"][moments] & (-1 if register.is_uniform else lanes) != 0
        found = moments[wrote & (moments < moment)]
        return int(found[-1]) if len(found) else None

    def _pc(self, moment: int) -> int:
        return int(self._entries["pc"][moment])
