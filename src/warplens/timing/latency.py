"""Explain a launch that is limited by latency: what its warps wait for, and why no other warp runs meanwhile."""

import math
from typing import NamedTuple

from warplens.timing.simulation import Simulation
from warplens.timing.state import Stall

_WAITS = {
    Stall.long_scoreboard: (
        "global memory",
        "start several loads before the first is used: unroll the loop, or give a thread more or wider elements",
    ),
    Stall.short_scoreboard: (
        "shared memory, shuffles or special functions",
        "start several of them before the first result is used, or keep the values in registers",
    ),
    Stall.wait: (
        "the previous instruction",
        "interleave independent work: unroll the loop, and split a long sum among several accumulators",
    ),
    Stall.barrier: ("a barrier", "share the work between barriers evenly among the warps, or use fewer barriers"),
    Stall.membar: ("a fence", "use fewer fences, or a narrower scope"),
    Stall.branch_resolving: ("a branch", "unroll the loop, or select values instead of branching"),
    Stall.no_instruction: ("their next instruction to be fetched", "make the code shorter: unroll and inline less"),
    Stall.gmma: ("matrix products", "start the next product before waiting for the last, or use more warp groups"),
}


class LongestWait(NamedTuple):
    """The commonest wait, with the instruction that has most of it and an estimate of the `cycles` that it costs."""

    message: str
    remedy: str
    cycles: int
    pc: int


def _lack_of_warps(simulation: Simulation) -> tuple[str, str]:
    """Return the ends of the message and of the remedy, which are empty unless the SMs have too few warps."""
    launch, fit = simulation.launch, simulation.occupancy
    sms = int(simulation.gpu.parameters["multiprocessors"])
    warps = launch.warps * min(fit.blocks, math.ceil(launch.blocks / sms))
    if launch.blocks < sms:
        return f"; the grid uses only {launch.blocks} of {sms} SMs", "; or split the work among more blocks"
    if 2 * warps > fit.max_warps:
        return "", ""
    remedy = "split the work among more threads"
    if launch.blocks > sms * fit.blocks:
        remedy = f"fit more warps on an SM, which runs out of {' and '.join(fit.limiters)}"
    return f"; an SM has only {warps} of {fit.max_warps} warps to run meanwhile", f"; or {remedy}"


def longest_wait(simulation: Simulation) -> LongestWait:
    """Describe the wait that takes most of the warps' cycles.

    Its cost is that share of the running time, up to the point at which the busiest resource would be the limit.
    """
    totals = simulation.stalls.sum(axis=0)
    stall = max(_WAITS, key=lambda each: totals[each])
    share = totals[stall] / totals.sum()
    running = simulation.cycles - simulation.gpu.parameters["launch"]
    cycles = min(share * running, running - max(simulation.busy.values()))
    subject, remedy = _WAITS[stall]
    cause, alternative = _lack_of_warps(simulation)
    message = f"warps spend {share:.0%} of their cycles waiting for {subject}, most of all here{cause}"
    return LongestWait(message, remedy + alternative, round(cycles), int(simulation.stalls[:, stall].argmax()))
