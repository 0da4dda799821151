"""Predict a launch's time, and say where that time goes."""

import functools
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from warplens.launch.launch import Launch
from warplens.launch.observers import Observer
from warplens.timing import gpu as gpus
from warplens.timing import roofline, sampling, validity
from warplens.timing.advice import Advice, advise
from warplens.timing.roofline import Roofline
from warplens.timing.simulation import Simulation
from warplens.timing.state import CYCLE, SCHEDULERS, Stall

_SATURATED = 0.5


@dataclass(frozen=True)
class InstructionTiming:
    """One instruction's share of a prediction. `stalls` has the cycles that warps spent at it, by reason.

    `source` is the user's `file:line`, if that is known, and `frames` has the inlined calls, innermost first.
    """

    address: int
    text: str
    source: str | None
    issued: int
    stalls: dict[str, int]
    frames: tuple[str, ...] = ()


class Issue(NamedTuple):
    """One instruction's issue on the first SM. `stall` is the reason that delayed it the longest."""

    cycle: float
    scheduler: int
    block: int
    warp: int
    address: int
    text: str
    stall: str


@dataclass(frozen=True)
class Timing:
    """The prediction for a launch. docs/timing.md describes the fields."""

    gpu: str
    validated: bool
    cycles: int
    microseconds: float
    limiter: str
    utilization: dict[str, float]
    blocks: int
    simulated_blocks: int
    instructions: tuple[InstructionTiming, ...] = field(repr=False)
    timeline: tuple[Issue, ...] = field(repr=False)
    unmeasured: tuple[str, ...]
    roofline: Roofline = field(repr=False)
    advice: tuple[Advice, ...] = field(repr=False)
    run_blocks: int
    expected_error: float | None
    interval: tuple[float, float] | None

    @property
    def stalls(self) -> dict[str, int]:
        """The cycles of all warps by stall reason, largest first."""
        return dict(sum((Counter(row.stalls) for row in self.instructions), Counter[str]()).most_common())

    @property
    def lines(self) -> dict[str, dict[str, int]]:
        """The stall cycles of each source line, by reason."""
        totals: dict[str, Counter[str]] = defaultdict(Counter)
        for row in self.instructions:
            if row.source:
                totals[row.source].update(row.stalls)
        return {source: dict(stalls.most_common()) for source, stalls in totals.items()}

    def as_dict(self) -> dict[str, Any]:
        plain = {name: value for name, value in vars(self).items() if name != "timeline"}
        plain |= {"roofline": vars(self.roofline), "advice": [*map(vars, self.advice)]}
        return plain | {"stalls": self.stalls, "lines": self.lines, "instructions": [*map(vars, self.instructions)]}


def _limiter(shares: dict[str, float]) -> str:
    """Return the busiest resource, or "latency" if none is busy for half of the time after the launch's fixed cost."""
    busiest = max(shares, key=shares.__getitem__)
    available = 1 if busiest == "launch" else 1 - shares["launch"]
    return busiest if shares[busiest] >= _SATURATED * available else "latency"


def predict(
    launch: Launch, name: str, *others: Observer, warm: bool = False, advice: bool = False, sample: bool = False
) -> Timing:
    """Run a launch, also under the `others` observers, and replay it on the model of the GPU `name`.

    `warm` starts with L2 as the same launch leaves it, `advice` adds replays that measure causes of waste, and `sample`
    allows running only the first blocks of a large grid.
    """
    gpu = gpus.named(name)
    return _timing(Simulation(launch, sampling.record(launch, gpu, *others, sample=sample), gpu, warm), advice)


def cold_and_warm(launch: Launch, name: str, *others: Observer, sample: bool = False) -> tuple[Timing, Timing]:
    """Run a launch once, and predict its time with empty caches and with L2 as the same launch leaves it."""
    gpu = gpus.named(name)
    simulation = Simulation(launch, sampling.record(launch, gpu, *others, sample=sample), gpu)
    cold = _timing(simulation)
    return cold, _timing(simulation) if simulation.repeat() else cold


def _timing(simulation: Simulation, advice: bool = False) -> Timing:
    """Collect the results of a replay."""
    launch = simulation.launch
    gpu = simulation.gpu
    code = launch.executable.instructions
    cycles = simulation.cycles
    stalls = (simulation.stalls * (simulation.growth / CYCLE)).round().astype(int).tolist()
    shares = {"launch": gpu.parameters["launch"]} | {resource.name: busy for resource, busy in simulation.busy.items()}
    shares = {key: min(busy / cycles, 1) for key, busy in Counter(shares).most_common() if busy}
    limiter = _limiter(shares)
    unmeasured = validity.unmeasured(simulation, limiter)
    rows = tuple(
        InstructionTiming(
            i.address,
            i.text,
            str(i.source) if i.source else None,
            n,
            {s.name: t[s] for s in Stall if t[s]},
            tuple(map(str, i.frames)),
        )
        for i, n, t in zip(code, simulation.recorder.issues.tolist(), stalls, strict=True)
        if n and launch.executable.is_listed(i)
    )
    index = functools.cache(lambda block: launch.block_in_cluster(*divmod(block, launch.record.cluster_blocks)))
    timeline = tuple(
        Issue(time / CYCLE, slot % SCHEDULERS, index(block), warp, code[pc].address, code[pc].text, Stall(reason).name)
        for time, slot, block, warp, pc, reason in simulation.events.tolist()
    )
    return Timing(
        gpu=gpu.title,
        validated=not unmeasured,
        cycles=round(cycles),
        microseconds=simulation.microseconds,
        limiter=limiter,
        utilization=shares,
        blocks=launch.blocks,
        simulated_blocks=simulation.blocks,
        instructions=rows,
        timeline=timeline,
        unmeasured=unmeasured,
        roofline=roofline.of(simulation),
        advice=advise(simulation, limiter) if advice else (),
        run_blocks=simulation.recording.run_blocks,
        expected_error=None if unmeasured else validity.expected_error(gpu, limiter),
        interval=None if unmeasured else validity.interval(gpu, simulation.microseconds),
    )
