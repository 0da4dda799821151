"""Lengthen stall counts until every result of fixed latency is ready when it is used.

The checks know the least that can be right, so as never to accuse correct code. A schedule needs the opposite: a number
that is surely enough. So a pair of instructions gets the distance that it had in the original, or else a generous one.
"""

import bisect

from warplens.analysis.dataflow.liveness import BIT, bits
from warplens.analysis.facts import Facts
from warplens.analysis.scheduling import latencies
from warplens.analysis.scheduling.stalls import Distance, Stalls
from warplens.assembler.habits import habit_of
from warplens.assembler.plan import Plan
from warplens.checks.static import reuse
from warplens.encoding.decoder import LONGEST_STALL_WITHOUT_YIELD
from warplens.encoding.patterns import REUSE
from warplens.isa import Unit
from warplens.program.instruction import ControlWord

_LONGEST_STALL = 15
_HORIZON = 64
_UNSEEN = 14
"""For a result that is not in an ordinary register, or whose latency the survey has not seen."""
_QUICKEST_BRANCH = 5
_SIGNAL_RISES = 2
_EARLY_OVERWRITE = 4
_AFTERMATH = 8
_CORE = (Unit.ALU, Unit.FMA, Unit.MULTIPLY)
_NARROW = (Unit.ALU, Unit.MULTIPLY, Unit.WIDE_MULTIPLY, Unit.HALF, Unit.HALF_ON_TENSOR_PIPE, Unit.DOUBLE)
_MATRICES = (Unit.MATRIX, Unit.DOUBLE_MATRIX)
_NOT_ORDINARY = bits(register for register in BIT if register.file != "R")


class StallCounts:
    def __init__(self, plan: Plan, original: Facts) -> None:
        self.plan = plan
        self.units = plan.facts.units
        self._before: dict[tuple[int | None, int | None, str], int] = {}
        instructions = original.code.instructions
        for each in Stalls(original.graph, original.usages, original.units, _HORIZON).distances():
            key = (instructions[each.producer].address, instructions[each.consumer].address, str(each.register))
            self._before[key] = min(each.cycles, self._before.get(key, _HORIZON))
        self._starts = [block.start for block in plan.facts.flow.blocks]

    def settle(self) -> None:
        plan = self.plan
        for index, habit in plan.habits.items():
            self._at_least(index, habit.short_stall if plan.is_plain(index) else habit.long_stall)
            self._at_least(index, _QUICKEST_BRANCH * (self.units[index] is Unit.CONTROL))
        for index in range(len(plan.words) - 1):
            self._cover_pipe(index)
            self._cover_unseen(index)
            self._cover_signal(index)
            self._cover_sources(index)
        while self._cover_results():  # Cycles that are added before a wait for a scoreboard may only shorten that.
            pass
        self._settle_hints()

    def _cover_results(self) -> bool:
        """It says whether anything had to change."""
        plan = self.plan
        facts = plan.analysed()
        distances = Stalls(facts.graph, facts.usages, facts.units, _HORIZON).distances()
        short = [each for each in distances if each.producer < len(plan.words) and each.cycles < self._needed(each)]
        before = list(plan.controls)
        for distance in sorted(short, key=lambda each: (each.consumer, -each.producer)):
            self._cover_result(distance, before)
        return plan.controls != before

    def _at_least(self, index: int, stall: int) -> None:
        control = self.plan.controls[index]
        if stall > control.stall and not control.drains:
            self.plan.change(index, stall=stall)

    def _cover_pipe(self, index: int) -> None:
        """Compilers leave two cycles between instructions for a pipe that takes so long over a warp."""
        is_narrow = self.units[index] in _NARROW and self.units[index + 1] is self.units[index]
        if is_narrow and not self.plan.is_as_compiled(range(index, index + 2)):
            self._at_least(index, 2)

    def _cover_unseen(self, index: int) -> None:
        """The compiler counts on the stalls around a barrier, a fence or a call for more than their registers."""
        plan = self.plan
        habit = habit_of(plan.code.instructions[index].form.opcode, plan.code.arch)
        if habit is None or plan.is_plain(index):
            return
        if not plan.is_as_compiled(range(index, index + _AFTERMATH)):
            self._at_least(index, habit.long_stall)
        if plan.leaves_function(index) and not plan.is_as_compiled(range(index - _UNSEEN, index + 1)):
            self._at_least(index, _UNSEEN)

    def _cover_signal(self, index: int) -> None:
        """A scoreboard takes a cycle to go up, so a wait in the very next one would find it still at zero."""
        control = self.plan.controls[index]
        counted = (wait.scoreboard for wait in self.plan.facts.usages[index + 1].waits)
        if {control.write_scoreboard, control.read_scoreboard} & {*self.plan.controls[index + 1].awaited, *counted}:
            self._at_least(index, _SIGNAL_RISES)

    def _cover_sources(self, index: int) -> None:
        """Predicates, uniform registers and a matrix product's operands are read some cycles after the issue."""
        usages = self.plan.facts.usages
        is_matrix = self.units[index] in _MATRICES and self.plan.controls[index].write_scoreboard is None
        sources = usages[index].reads & (~usages[index].writes if is_matrix else _NOT_ORDINARY)
        for later in range(index + 1, min(index + _EARLY_OVERWRITE, len(self.plan.words))):
            if sources & usages[later].writes and not self.plan.is_as_compiled(range(index, later + 1)):
                self._at_least(index, _LONGEST_STALL if is_matrix else _EARLY_OVERWRITE - (later - index - 1))

    def _cover_result(self, distance: Distance, before: list[ControlWord]) -> None:
        """Cycles are added where every path between the two passes: in the producer's basic block."""
        producer, consumer = distance.producer, distance.consumer
        block = self.plan.facts.flow.blocks[bisect.bisect(self._starts, producer) - 1]
        between = range(producer, consumer if producer < consumer < block.end else block.end)
        controls = self.plan.controls
        if any(controls[index].drains for index in between):
            return
        added = sum(controls[index].stall - before[index].stall for index in between)
        missing = self._needed(distance) - distance.cycles - added
        if missing > sum(_LONGEST_STALL - controls[index].stall for index in between):
            self._drain(producer)
            return
        for index in reversed(between):
            extra = max(min(missing, _LONGEST_STALL - controls[index].stall), 0)
            self._at_least(index, controls[index].stall + extra)
            missing -= extra

    def _drain(self, index: int) -> None:
        """The warp then waits until the instruction is done."""
        self.plan.change(index, stall=0, yields=True)

    def _needed(self, distance: Distance) -> int:
        enough = self._enough(distance)
        words = self.plan.words
        if distance.consumer >= len(words):
            return min(enough, _LONGEST_STALL)
        lines = (words[distance.producer].line, words[distance.consumer].line)
        if self.plan.bare & {distance.producer, distance.consumer}:
            return enough
        first, second = (line.origin.address if line.origin and line.is_unchanged else None for line in lines)
        return min(enough, self._before.get((first, second, str(distance.register)), enough))

    def _enough(self, distance: Distance) -> int:
        arch = self.plan.code.arch
        producer, consumer = self.units[distance.producer], self.units[distance.consumer]
        if producer is Unit.WARPGROUP:
            return 0
        if producer in _MATRICES:
            return _HORIZON
        habit = habit_of(self.plan.code.instructions[distance.producer].form.opcode, arch)
        longest = latencies.longest(arch, producer, distance.register.file)
        is_core = producer in _CORE and consumer in _CORE and not distance.use.endswith("guard")
        if distance.register.file == "P" and is_core:
            return latencies.longest(arch, producer, "R")
        if distance.register.file != "R" or not (habit and habit.latency):
            return max(longest, _UNSEEN)
        if is_core:  # The habit is of either pipe, and a result takes a cycle more to reach the other one.
            return habit.latency + (producer is not consumer)
        return max(longest, habit.latency + 2)

    def _settle_hints(self) -> None:
        """A long stall needs the yield flag, which rules `.reuse` out. So does an overwritten register."""
        stale = reuse.stale_keepers(self.plan.analysed())
        for index, (word, control) in enumerate(zip(self.plan.words, self.plan.controls, strict=True)):
            if control.stall > LONGEST_STALL_WITHOUT_YIELD:
                self.plan.change(index, yields=True)
            control = self.plan.controls[index]
            if index in stale or control.drains or control.yields and ".reuse" in word.line.row.text:
                word.bits &= ~REUSE
