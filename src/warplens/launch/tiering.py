"""Decide when a launch moves to optimized code, and whether it waits for that to be compiled."""

import weakref

from warplens.codegen.background import drafts
from warplens.codegen.compiled import RUNS_BEFORE_REQUESTING, WORTH_A_PROCESS
from warplens.codegen.variants import Specialization, Tier, chosen_tier
from warplens.launch.executable import Translation
from warplens.launch.launch import Launch
from warplens.native.records import array_at

# These count the warp instructions that a kernel has run, for each instruction that it has.
_RUNS_WHEN_HOT = RUNS_BEFORE_REQUESTING // 2
_MATRIX_RUNS_WHEN_HOT = 1 << 16  # Its time goes to routines, which optimizing makes no faster.
_PATIENCE = 128
"""A kernel waits for optimized code once it is this many times as hot. It has then lost as much time as that takes."""
_DRAFT_INSTRUCTIONS = 1 << 26
"""After this many warp instructions under observers, their drafts have lost as much time as optimizing them takes."""
_DRAFT_INSTRUCTIONS_IN_A_LOOP = 1 << 22


class _Streak:
    """The kernel that ran last, and how many warp instructions it has run since any other kernel did."""

    def __init__(self) -> None:
        self._kernel: weakref.ref[Translation] | None = None
        self._retired = 0

    def of(self, translation: Translation) -> int:
        return self._retired if self._kernel and self._kernel() is translation else 0

    def extend(self, translation: Translation, retired: int) -> None:
        self._retired = self.of(translation) + retired
        self._kernel = weakref.ref(translation)


_streak = _Streak()
_observed = 0
"""The warp instructions that this process has run under observers."""


def _replace_drafts_if_due(retired: int) -> None:
    """Count some more warp instructions under observers, whose native modules may be drafts."""
    global _observed
    _observed += retired
    if _observed >= _DRAFT_INSTRUCTIONS or chosen_tier() is Tier.OPTIMIZING:
        drafts.replace_now()
    elif _observed >= WORTH_A_PROCESS:
        drafts.replace_when_ready()


class Tiering:
    """Chooses the code that a launch's blocks start with.

    A hot kernel has its code compiled in the background, and moves to it once all that it has used so far is ready.
    Most kernels of a test suite have ended by then. But one that is launched again straight away is taken to be in a
    loop, which will repay the wait, and is compiled at once.
    """

    def __init__(self, launch: Launch, translation: Translation) -> None:
        self._launch = launch
        self._translation = translation
        self._variant = Specialization(launch.block)
        self._may_optimize = launch.request.registers is None  # A fragment's registers are read at its end.
        runs = _MATRIX_RUNS_WHEN_HOT if launch.executable.needs.multiplies_matrices else _RUNS_WHEN_HOT
        self._when_hot = max(WORTH_A_PROCESS, runs * translation.instructions)
        self._when_impatient = max(self._when_hot, _PATIENCE * _RUNS_WHEN_HOT * translation.instructions)
        self.is_optimized = False
        launch.record.code = array_at(translation.compiled.table(None))
        self.start()

    def start(self) -> None:
        """Prepare for a launch, or for a repetition of it."""
        streak = _streak.of(self._translation)
        if streak >= WORTH_A_PROCESS and self._may_optimize:
            self._translation.compiled.compile_requested()
        if streak >= _DRAFT_INSTRUCTIONS_IN_A_LOOP and self._launch.record.subscription_count:
            drafts.replace_now()
        self._optimize_if_due(is_in_loop=streak >= self._when_hot)

    def count(self, retired: int) -> None:
        """Count the warp instructions of a poll interval."""
        _streak.extend(self._translation, retired)
        self._translation.retired[self._variant] += retired
        self._translation.compiled.adopt_finished()
        self._optimize_if_due(is_in_loop=False)
        if self._launch.record.subscription_count:
            _replace_drafts_if_due(retired)

    def _optimize_if_due(self, is_in_loop: bool) -> None:
        if not self._may_optimize:
            return
        compiled = self._translation.compiled
        retired = self._translation.retired[self._variant]
        tier = chosen_tier()
        if tier is None and retired >= self._when_hot:
            is_due = is_in_loop or retired >= self._when_impatient or compiled.request_optimized(self._variant)
        else:
            is_due = tier is Tier.OPTIMIZING
        if is_due:
            self._launch.record.code = array_at(compiled.table(self._variant))
            self._may_optimize = False
            self.is_optimized = True
