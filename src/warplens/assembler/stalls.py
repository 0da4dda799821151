"""Lengthen stall counts until every fixed-latency result is ready when it is used.

The checks use the shortest latency that can be right, so that they never accuse correct code. A schedule needs a
conservative one instead. So a pair of instructions gets the distance that it had in the original, or else a generous
one.
"""

import bisect

from warplens.analysis.dataflow.liveness import BIT, bits
from warplens.analysis.facts import Facts
from warplens.analysis.scheduling import latencies
from warplens.analysis.scheduling.stalls import Distance, Stalls
from warplens.assembler.schedule import DraftSchedule
from warplens.assembler.statistics import statistics_of
from warplens.checks.static import reuse
from warplens.encoding.decoder import LONGEST_STALL_WITHOUT_YIELD
from warplens.encoding.patterns import REUSE
from warplens.isa import Unit
from warplens.program.instruction import ControlWord

_LONGEST_STALL = 15
_HORIZON = 64
_DEFAULT_LATENCY = 14
"""The latency assumed for a result that is not in an ordinary register, or that the statistics do not cover."""
_QUICKEST_BRANCH = 5
_SIGNAL_RISES = 2
_EARLY_OVERWRITE = 4
_FOLLOWING_INSTRUCTIONS = 8
_CORE = (Unit.ALU, Unit.FMA, Unit.MULTIPLY)
_NARROW = (Unit.ALU, Unit.MULTIPLY, Unit.WIDE_MULTIPLY, Unit.HALF, Unit.HALF_ON_TENSOR_PIPE, Unit.DOUBLE)
_MATRICES = (Unit.MATRIX, Unit.DOUBLE_MATRIX)
_NOT_ORDINARY = bits(register for register in BIT if register.file != "R")


class StallAssigner:
    """Assigns the stall counts of a schedule. `original` is the analysis of the function before the edits."""

    def __init__(self, schedule: DraftSchedule, original: Facts) -> None:
        self.schedule = schedule
        self.units = schedule.facts.units
        self._before: dict[tuple[int | None, int | None, str], int] = {}
        instructions = original.code.instructions
        for each in Stalls(original.graph, original.usages, original.units, _HORIZON).distances():
            key = (instructions[each.producer].address, instructions[each.consumer].address, str(each.register))
            self._before[key] = min(each.cycles, self._before.get(key, _HORIZON))
        self._starts = [block.start for block in schedule.facts.flow.blocks]

    def assign(self) -> None:
        """Raise the stall counts until every dependency is covered, then fix the yield and reuse flags to match."""
        schedule = self.schedule
        for index, statistics in schedule.statistics.items():
            self._at_least(index, statistics.short_stall if schedule.is_plain(index) else statistics.long_stall)
            self._at_least(index, _QUICKEST_BRANCH * (self.units[index] is Unit.CONTROL))
        for index in range(len(schedule.words) - 1):
            self._cover_pipe(index)
            self._cover_side_effects(index)
            self._cover_signal(index)
            self._cover_sources(index)
        # Repeat, because cycles that are added before a scoreboard wait may only shorten that wait.
        while self._cover_results():
            pass
        self._fix_flags()

    def _cover_results(self) -> bool:
        """Lengthen the stalls between results and the uses that come too soon. Return whether anything changed."""
        schedule = self.schedule
        facts = schedule.analysed()
        distances = Stalls(facts.graph, facts.usages, facts.units, _HORIZON).distances()
        short = [each for each in distances if each.producer < len(schedule.words) and each.cycles < self._needed(each)]
        before = list(schedule.controls)
        for distance in sorted(short, key=lambda each: (each.consumer, -each.producer)):
            self._cover_result(distance, before)
        return schedule.controls != before

    def _at_least(self, index: int, stall: int) -> None:
        """Raise an instruction's stall count to `stall`, unless it drains the pipeline."""
        control = self.schedule.controls[index]
        if stall > control.stall and not control.drains:
            self.schedule.change(index, stall=stall)

    def _cover_pipe(self, index: int) -> None:
        """Leave two cycles between instructions for a pipe that takes two cycles to issue a warp, as compilers do."""
        is_narrow = self.units[index] in _NARROW and self.units[index + 1] is self.units[index]
        if is_narrow and not self.schedule.is_as_compiled(range(index, index + 2)):
            self._at_least(index, 2)

    def _cover_side_effects(self, index: int) -> None:
        """Keep long stalls around a barrier, fence or call. The compiler relies on them for more than registers."""
        schedule = self.schedule
        statistics = statistics_of(schedule.code.instructions[index].form.opcode, schedule.code.arch)
        if statistics is None or schedule.is_plain(index):
            return
        if not schedule.is_as_compiled(range(index, index + _FOLLOWING_INSTRUCTIONS)):
            self._at_least(index, statistics.long_stall)
        if schedule.leaves_function(index) and not schedule.is_as_compiled(range(index - _DEFAULT_LATENCY, index + 1)):
            self._at_least(index, _DEFAULT_LATENCY)

    def _cover_signal(self, index: int) -> None:
        """Delay a wait that directly follows its operation.

        A scoreboard takes a cycle to be set, and would read as zero.
        """
        control = self.schedule.controls[index]
        counted = (wait.scoreboard for wait in self.schedule.facts.usages[index + 1].waits)
        if {control.write_scoreboard, control.read_scoreboard} & {*self.schedule.controls[index + 1].awaited, *counted}:
            self._at_least(index, _SIGNAL_RISES)

    def _cover_sources(self, index: int) -> None:
        """Delay an overwrite of a predicate, uniform register or matrix operand, which are read some cycles late."""
        usages = self.schedule.facts.usages
        is_matrix = self.units[index] in _MATRICES and self.schedule.controls[index].write_scoreboard is None
        sources = usages[index].reads & (~usages[index].writes if is_matrix else _NOT_ORDINARY)
        for later in range(index + 1, min(index + _EARLY_OVERWRITE, len(self.schedule.words))):
            if sources & usages[later].writes and not self.schedule.is_as_compiled(range(index, later + 1)):
                self._at_least(index, _LONGEST_STALL if is_matrix else _EARLY_OVERWRITE - (later - index - 1))

    def _cover_result(self, distance: Distance, before: list[ControlWord]) -> None:
        """Add the cycles that one dependency lacks. They go in the producer's basic block, which every path passes."""
        producer, consumer = distance.producer, distance.consumer
        block = self.schedule.facts.flow.blocks[bisect.bisect(self._starts, producer) - 1]
        between = range(producer, consumer if producer < consumer < block.end else block.end)
        controls = self.schedule.controls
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
        """Make the warp wait until an instruction has finished."""
        self.schedule.change(index, stall=0, yields=True)

    def _needed(self, distance: Distance) -> int:
        """Return the cycles to leave for a dependency: a conservative latency, or the original distance if less."""
        conservative = self._conservative_latency(distance)
        words = self.schedule.words
        if distance.consumer >= len(words):
            return min(conservative, _LONGEST_STALL)
        lines = (words[distance.producer].line, words[distance.consumer].line)
        if self.schedule.unscheduled & {distance.producer, distance.consumer}:
            return conservative
        first, second = (line.origin.address if line.origin and line.is_unchanged else None for line in lines)
        return min(conservative, self._before.get((first, second, str(distance.register)), conservative))

    def _conservative_latency(self, distance: Distance) -> int:
        """Return a conservative latency for a dependency."""
        arch = self.schedule.code.arch
        producer, consumer = self.units[distance.producer], self.units[distance.consumer]
        if producer is Unit.WARPGROUP:
            return 0
        if producer in _MATRICES:
            return _HORIZON
        statistics = statistics_of(self.schedule.code.instructions[distance.producer].form.opcode, arch)
        longest = latencies.longest(arch, producer, distance.register.file)
        is_core = producer in _CORE and consumer in _CORE and not distance.use.endswith("guard")
        if distance.register.file == "P" and is_core:
            return latencies.longest(arch, producer, "R")
        if distance.register.file != "R" or not (statistics and statistics.latency):
            return max(longest, _DEFAULT_LATENCY)
        if is_core:  # The statistic covers both pipes, and a result takes one more cycle to reach the other pipe.
            return statistics.latency + (producer is not consumer)
        return max(longest, statistics.latency + 2)

    def _fix_flags(self) -> None:
        """Set the yield flag on long stalls. Clear `.reuse` where that flag or an overwritten register forbids it."""
        stale = reuse.stale_keepers(self.schedule.analysed())
        for index, (word, control) in enumerate(zip(self.schedule.words, self.schedule.controls, strict=True)):
            if control.stall > LONGEST_STALL_WITHOUT_YIELD:
                self.schedule.change(index, yields=True)
            control = self.schedule.controls[index]
            if index in stale or control.drains or control.yields and ".reuse" in word.line.row.text:
                word.bits &= ~REUSE
