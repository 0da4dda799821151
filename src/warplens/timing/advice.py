"""Advice: find what a kernel wastes, and measure each cause by replaying the launch without it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from warplens.analysis.serialized_products import SerializingCause, serialized_products
from warplens.launch.variables import is_debug_build
from warplens.program.arch import WARP_SIZE
from warplens.timing.latency import longest_wait
from warplens.timing.simulation import Simulation, Variation
from warplens.timing.state import SCHEDULERS

MOST_PLACES = 5
"""The number of source lines for which a replay is made."""
_WASTEFUL = 1.25
"""An access is wasteful if it takes this many times the sectors or wavefronts that it needs."""
_MANY_WAVES = 8
_LEAST_GAIN = 0.02
"""The share of the time that a cause in `_ONLY_IF_COSTLY` must cost to be reported."""
_FEWEST_LANES = 2  # A branch that leaves the work to one lane is serial on purpose.
_ONLY_IF_COSTLY = ("atomics", "divergence", "occupancy", "last-wave", "latency")
_SERIALIZED = {
    SerializingCause.CALL: (
        ", because of this call",
        "remove or inline the call; `printf`, `assert` and the slow paths of division are calls even if they never run",
    ),
    SerializingCause.ACCUMULATOR_USE: (
        ", because this line uses an accumulator while a product may be in flight",
        "use the accumulators only after `wgmma.wait_group`, and before the next `wgmma.fence`",
    ),
    SerializingCause.UNKNOWN: (
        "",
        "ptxas's warning gives the reason, such as too few registers; if these waits are yours, keep only the last",
    ),
}


@dataclass(frozen=True)
class Advice:
    """One piece of advice. `cycles` is what the launch would save if this cause alone were removed.

    Advice about the whole launch has no `address` and no `source`.
    """

    kind: str
    message: str
    remedy: str
    cycles: int
    address: int | None = None
    source: str | None = None


class _Cause(NamedTuple):
    """A candidate for advice, with the `variation` that replays the launch without it.

    `waste` is a rough estimate in cycles of one SM's load-store unit. It only decides which candidates are replayed.
    """

    kind: str
    message: str
    remedy: str
    variation: Variation
    waste: int = 0
    pc: int | None = None


def _by_line(simulation: Simulation, column: str) -> Iterator[list[int]]:
    """Group by source line the instructions that have a count in a column of `Traffic`.

    An instruction without a source line forms a group of its own.
    """
    code = simulation.launch.executable.instructions
    lines: dict[object, list[int]] = defaultdict(list)
    for pc in np.flatnonzero(simulation.recorder.traffic[column]).tolist():
        lines[str(code[pc].source) if code[pc].source else pc].append(pc)
    return iter(lines.values())


def _uncoalesced(simulation: Simulation) -> Iterator[_Cause]:
    """Yield the lines whose global accesses touch more sectors than their bytes need."""
    traffic = simulation.recorder.traffic
    for line in _by_line(simulation, "global_requests"):
        if pcs := [pc for pc in line if traffic[pc]["sectors"] > _WASTEFUL * traffic[pc]["needed_sectors"]]:
            requests, sectors, needed = (
                traffic[n][pcs].sum() for n in ("global_requests", "sectors", "needed_sectors")
            )
            message = (
                f"an access is not coalesced: it touches {sectors / requests:.3g} sectors for each request, "
                f"where {needed / requests:.3g} would hold its bytes"
            )
            remedy = "let neighbouring lanes use neighbouring addresses, or stage the data in shared memory"
            yield _Cause("uncoalesced", message, remedy, Variation(ideal=pcs), sectors - needed, pcs[0])


def _bank_conflicts(simulation: Simulation) -> Iterator[_Cause]:
    """Yield the lines whose accesses to shared memory have bank conflicts."""
    traffic = simulation.recorder.traffic
    for line in _by_line(simulation, "wavefronts"):
        if pcs := [pc for pc in line if traffic[pc]["wavefronts"] > _WASTEFUL * traffic[pc]["needed_wavefronts"]]:
            wavefronts, needed = (traffic[name][pcs].sum() for name in ("wavefronts", "needed_wavefronts"))
            worst = max(pcs, key=lambda pc: traffic[pc]["wavefronts"])
            message = f"bank conflicts make an access to shared memory take {wavefronts / needed:.3g} times as long"
            remedy = "swizzle the index"
            if padding := traffic[worst]["padding"]:
                stride = traffic[worst]["stride"]
                remedy = f"lanes {stride:,} bytes apart meet in a bank: pad every {stride:,} by {padding}, or {remedy}"
            yield _Cause("bank-conflict", message, remedy, Variation(ideal=pcs), wavefronts - needed, worst)


def _local_memory(simulation: Simulation) -> Iterator[_Cause]:
    """Yield one cause for all of the kernel's traffic to local memory."""
    requests = simulation.recorder.traffic["local_requests"]
    if pcs := np.flatnonzero(requests).tolist():
        message = "registers spill, or an array is kept in local memory"
        remedy = "allow more registers, keep fewer values alive, or index arrays by constants"
        yield _Cause("local-memory", message, remedy, Variation(ideal=pcs), requests.sum(), int(requests.argmax()))


def _atomics(simulation: Simulation) -> Iterator[_Cause]:
    """Yield the lines with atomics, which may queue at the same addresses."""
    lanes = simulation.recorder.traffic["atomic_lanes"]
    for pcs in _by_line(simulation, "atomic_lanes"):
        message = "atomics wait for each other at the same addresses"
        remedy = "combine the values in the warp or the block first, or spread them over several copies"
        yield _Cause("atomics", message, remedy, Variation(ideal=pcs), lanes[pcs].sum(), pcs[0])


def _divergence(simulation: Simulation) -> Iterator[_Cause]:
    """Yield the lines whose branches leave lanes idle."""
    traffic = simulation.recorder.traffic
    for pcs in _by_line(simulation, "divergent_issues"):
        issues, idle = (traffic[name][pcs].sum() for name in ("divergent_issues", "idle_lanes"))
        if WARP_SIZE * issues - idle >= _FEWEST_LANES * issues:
            message = f"the lanes of a warp part here, and {idle / issues:.3g} of them are idle until they meet again"
            remedy = "let neighbouring threads take the same way: sort the work, or branch by warp"
            worst = max(pcs, key=lambda pc: traffic[pc]["idle_lanes"])
            yield _Cause(
                "divergence", message, remedy, Variation(converged=pcs), idle // WARP_SIZE // SCHEDULERS, worst
            )


def _launch_causes(simulation: Simulation) -> Iterator[_Cause]:
    """Yield the causes that concern the whole launch: low occupancy, and a partly empty last wave."""
    fit = simulation.occupancy
    wave = simulation.all_sms * fit.blocks
    blocks = simulation.launch.blocks
    is_whole = not wave % simulation.launch.record.cluster_blocks
    most = min(fit.limits["warps"], fit.limits["blocks"])
    if blocks > wave and fit.blocks < most <= simulation.recording.blocks:
        limiters = " and ".join(fit.limiters)
        message = f"an SM holds {fit.warps} of {fit.max_warps} warps, for lack of {limiters}"
        remedy = f"{fit.registers_to_save} fewer registers let one more block in" if fit.registers_to_save else ""
        yield _Cause("occupancy", message, remedy or f"use less of the {limiters}", Variation(resident=most))
    if wave < blocks < _MANY_WAVES * wave and blocks % wave and simulation.blocks == blocks and is_whole:
        message = f"the last wave has {blocks % wave:,} blocks, where the GPU holds {wave:,}"
        remedy = f"launch a multiple of {wave:,} blocks, or many more"
        yield _Cause("last-wave", message, remedy, Variation(blocks=blocks - blocks % wave))


def _serialized_products(simulation: Simulation) -> Iterator[_Cause]:
    """Yield one cause if ptxas has put a wait after each `wgmma`."""
    found = serialized_products(simulation.launch.executable.flow)
    if found and simulation.recorder.issues[found.waits].any():
        reason, remedy = _SERIALIZED[found.cause]
        message = f"ptxas has serialized the `wgmma` instructions, which now run one at a time{reason}"
        yield _Cause("serialized-wgmma", message, remedy, Variation(unwaited=found.waits), pc=found.culprit)


def _debug_build(simulation: Simulation) -> _Cause:
    """Describe a build with `-G`. Of all that the optimizer would save, only local memory can be replayed."""
    message = "the kernel was built with -G, which turns the optimizer off and costs much more than can be shown here"
    remedy = "build without -G; -lineinfo gives source lines and keeps the optimizer on"
    pcs = np.flatnonzero(simulation.recorder.traffic["local_requests"]).tolist()
    return _Cause("debug-build", message, remedy, Variation(ideal=pcs))


def _causes(simulation: Simulation) -> list[_Cause]:
    """Return the causes to replay in an optimized build."""
    rules = (_uncoalesced, _bank_conflicts, _local_memory, _atomics, _divergence)
    places = sorted((cause for rule in rules for cause in rule(simulation)), key=lambda cause: -cause.waste)
    return [*places[:MOST_PLACES], *_serialized_products(simulation), *_launch_causes(simulation)]


def _place(simulation: Simulation, pc: int | None) -> tuple[int | None, str | None]:
    """Return an instruction's address and its source line."""
    if pc is None:
        return None, None
    at = simulation.launch.executable.instructions[pc]
    return at.address, str(at.source) if at.source else None


def _replayed(simulation: Simulation, cause: _Cause) -> Advice:
    gain = max(round(simulation.cycles - simulation.varied(cause.variation).cycles), 0)
    return Advice(cause.kind, cause.message, cause.remedy, gain, *_place(simulation, cause.pc))


def advise(simulation: Simulation, limiter: str) -> tuple[Advice, ...]:
    """Return the advice for a simulated launch, with the largest gain first.

    Waste that was counted directly, such as bank conflicts, is reported even if another bottleneck hides its cost.
    Waiting is reported only if no other advice explains half of it. In a debug build, all other advice would describe
    code that is never shipped.
    """
    if is_debug_build(simulation.launch.executable.kernel):
        return (_replayed(simulation, _debug_build(simulation)),)
    found = [_replayed(simulation, cause) for cause in _causes(simulation)]
    if limiter == "latency":
        wait = longest_wait(simulation)
        if all(2 * each.cycles < wait.cycles for each in found):
            found.append(Advice("latency", wait.message, wait.remedy, wait.cycles, *_place(simulation, wait.pc)))
    least = _LEAST_GAIN * simulation.cycles
    worthwhile = (each for each in found if each.cycles >= least or each.kind not in _ONLY_IF_COSTLY)
    return tuple(sorted(worthwhile, key=lambda advice: -advice.cycles))
