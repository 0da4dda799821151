"""A warp's scoreboards: the operations that it has started and not yet waited for."""

from collections import deque

from warplens.analysis.cfg.flow import Flow
from warplens.analysis.scheduling.copies import copy_scoreboard, waits
from warplens.ir.effects import Commit, Semantics, Store, Wait
from warplens.program.instruction import SCOREBOARDS

_DEEPEST = 64

RECENT_STEPS = 4096
"""Outstanding operations are looked for among this many of a warp's last steps."""


class Outstanding:
    """Follows a warp's scoreboards as its instructions issue.

    Each scoreboard has a queue of its operations, as the address and, for a committed group, the number of copies.
    """

    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self._boards: list[deque[tuple[int, int | None]]] = [deque(maxlen=_DEEPEST) for _ in range(SCOREBOARDS)]
        self._plans: dict[int, tuple[list[Wait], list[int], int, bool]] = {}
        self.uncommitted = 0

    def issue(self, pc: int) -> None:
        """Apply an instruction's waits, then add the operations that it starts."""
        instruction = self._flow.code.instructions[pc]
        awaited, signalled, copies, commits = self._plans.get(pc) or self._plans.setdefault(pc, self._plan(pc))
        for wait in awaited:
            while len(self._boards[wait.scoreboard]) > wait.pending:
                self._boards[wait.scoreboard].popleft()
        for board in signalled:
            self._boards[board].append((instruction.address, self.uncommitted if commits else None))
        self.uncommitted = 0 if commits else self.uncommitted + copies

    @property
    def scoreboards(self) -> dict[int, list[int]]:
        """The addresses of the outstanding operations on each scoreboard that has any."""
        return {board: [address for address, _ in counted] for board, counted in enumerate(self._boards) if counted}

    @property
    def copy_groups(self) -> list[int]:
        """The number of asynchronous copies in each outstanding group."""
        return [copies for counted in self._boards for _, copies in counted if copies is not None]

    def _plan(self, pc: int) -> tuple[list[Wait], list[int], int, bool]:
        """Return an instruction's waits, the scoreboards that it sets, and whether it copies or commits."""
        instruction = self._flow.code.instructions[pc]
        meaning = self._flow.meanings[pc]
        assert isinstance(meaning, Semantics)
        word = instruction.control
        commits = any(isinstance(effect, Commit) for effect in meaning.effects)
        boards = [b for b in (word.write_scoreboard, word.read_scoreboard) if b is not None] if word else []
        copies = any(isinstance(effect, Store) and effect.asynchronous for effect in meaning.effects)
        return waits(instruction, meaning), [copy_scoreboard(instruction)] if commits else boards, copies, commits
