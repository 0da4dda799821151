"""What a kernel wastes, and how many cycles it takes when it is replayed without that."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from warplens.program.arch import WARP_SIZE
from warplens.timing.simulation import Simulation, Variation
from warplens.timing.state import SCHEDULERS

MOST_PLACES = 5
_WASTEFUL = 1.25
_MANY_WAVES = 8
_WORTH_SAYING = 0.02
_FEWEST_LANES = 2  # Work that is left to one lane is meant to be serial.
_TOLD_IF_COSTLY = ("atomics", "divergence", "occupancy", "last-wave")


@dataclass(frozen=True)
class Advice:
    """`cycles` is what the launch would save if this alone were mended. Advice for the whole launch has no place."""

    kind: str
    message: str
    remedy: str
    cycles: int
    address: int | None = None
    source: str | None = None


class _Cause(NamedTuple):
    """`waste` is roughly the cycles of one SM's load-store unit, and only chooses the places to simulate."""

    kind: str
    message: str
    remedy: str
    variation: Variation
    waste: int = 0
    pc: int | None = None


def _by_line(simulation: Simulation, column: str) -> Iterator[list[int]]:
    """The instructions with a count in a column of their traffic. Those with no source line stand alone."""
    code = simulation.launch.executable.instructions
    lines: dict[object, list[int]] = defaultdict(list)
    for pc in np.flatnonzero(simulation.recorder.traffic[column]).tolist():
        lines[str(code[pc].source) if code[pc].source else pc].append(pc)
    return iter(lines.values())


def _uncoalesced(simulation: Simulation) -> Iterator[_Cause]:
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
    requests = simulation.recorder.traffic["local_requests"]
    if pcs := np.flatnonzero(requests).tolist():
        message = "registers spill, or an array is kept in local memory"
        remedy = "allow more registers, keep fewer values alive, or index arrays by constants"
        yield _Cause("local-memory", message, remedy, Variation(ideal=pcs), requests.sum(), int(requests.argmax()))


def _atomics(simulation: Simulation) -> Iterator[_Cause]:
    lanes = simulation.recorder.traffic["atomic_lanes"]
    for pcs in _by_line(simulation, "atomic_lanes"):
        message = "atomics wait for each other at the same addresses"
        remedy = "combine the values in the warp or the block first, or spread them over several copies"
        yield _Cause("atomics", message, remedy, Variation(ideal=pcs), lanes[pcs].sum(), pcs[0])


def _divergence(simulation: Simulation) -> Iterator[_Cause]:
    traffic = simulation.recorder.traffic
    for pcs in _by_line(simulation, "parted_issues"):
        issues, idle = (traffic[name][pcs].sum() for name in ("parted_issues", "idle_lanes"))
        if WARP_SIZE * issues - idle >= _FEWEST_LANES * issues:
            message = f"the lanes of a warp part here, and {idle / issues:.3g} of them are idle until they meet again"
            remedy = "let neighbouring threads take the same way: sort the work, or branch by warp"
            worst = max(pcs, key=lambda pc: traffic[pc]["idle_lanes"])
            yield _Cause(
                "divergence", message, remedy, Variation(converged=pcs), idle // WARP_SIZE // SCHEDULERS, worst
            )


def _of_the_launch(simulation: Simulation) -> Iterator[_Cause]:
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


def advise(simulation: Simulation) -> tuple[Advice, ...]:
    """The largest gain comes first. Waste that was counted is told even if something else hides its cost."""
    code = simulation.launch.executable.instructions
    rules = (_uncoalesced, _bank_conflicts, _local_memory, _atomics, _divergence)
    places = [cause for rule in rules for cause in rule(simulation)]
    places.sort(key=lambda cause: -cause.waste)
    found = []
    for cause in [*places[:MOST_PLACES], *_of_the_launch(simulation)]:
        gain = max(round(simulation.cycles - simulation.varied(cause.variation).cycles), 0)
        if gain < _WORTH_SAYING * simulation.cycles and cause.kind in _TOLD_IF_COSTLY:
            continue
        at = None if cause.pc is None else code[cause.pc]
        source = str(at.source) if at and at.source else None
        found.append(Advice(cause.kind, cause.message, cause.remedy, gain, at.address if at else None, source))
    return tuple(sorted(found, key=lambda advice: -advice.cycles))
