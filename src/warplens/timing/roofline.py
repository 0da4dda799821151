"""The roofline: a launch's arithmetic and DRAM traffic, compared with the GPU's peak rates."""

from collections import defaultdict
from dataclasses import dataclass

from warplens.isa import flops
from warplens.timing.simulation import Simulation
from warplens.timing.state import CYCLE, SCHEDULERS
from warplens.tracing.counting import SECTOR_BYTES


@dataclass(frozen=True)
class Roofline:
    """A launch's totals, and its rates in GB/s and GFLOP/s.

    The peak of FLOP/s is for this kernel's mix of arithmetic.
    """

    dram_bytes: int
    flops: int
    gigabytes: float
    gigaflops: float
    peak_gigabytes: float
    peak_gigaflops: float


def of(simulation: Simulation) -> Roofline:
    """Compute the roofline of a simulated launch."""
    values = simulation.gpu.parameters
    nanoseconds = 1000 * simulation.microseconds
    total = 0.0
    busy: dict[int, float] = defaultdict(float)
    code = simulation.launch.executable.instructions
    for instruction, traffic, cost in zip(code, simulation.recorder.traffic, simulation.costs, strict=True):
        if traffic["issues"] and (each := flops.for_each_lane(instruction.form)):
            total += each * int(traffic["executed_lanes"])
            busy[cost["pipe"]] += int(traffic["issues"]) * int(cost["interval"]) / CYCLE
    fewest_cycles = max(busy.values(), default=1) / (SCHEDULERS * values["multiprocessors"])
    moved = simulation.dram_sectors * SECTOR_BYTES
    return Roofline(
        dram_bytes=moved,
        flops=round(total),
        gigabytes=moved / nanoseconds,
        gigaflops=total / nanoseconds,
        peak_gigabytes=SECTOR_BYTES / values["dram_interval"] * values["megahertz"] / 1000,
        peak_gigaflops=total / fewest_cycles * simulation.megahertz / 1000,
    )
