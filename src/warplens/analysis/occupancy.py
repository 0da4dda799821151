"""How many blocks of a kernel one multiprocessor holds at once, and what limits that."""

from dataclasses import dataclass

from warplens.program.arch import KIB, MAX_BLOCK_REGISTERS, MAX_BLOCK_THREADS, WARP_SIZE, Arch

_CARVEOUT_KIB = (0, 8, 16, 32, 64, 100, 132, 164, 196)


@dataclass(frozen=True)
class Occupancy:
    """How many blocks and warps of a kernel fit on one multiprocessor.

    `limits` has the number of blocks that each resource allows: `warps`, `blocks`, `registers`, `shared memory`, and
    `barriers` if the kernel has so many that they can matter. `registers_to_save` is how many registers a thread must
    give up for one more block to fit, if that alone would be enough.
    """

    block_threads: int
    blocks: int
    warps: int
    max_warps: int
    limits: dict[str, int]
    registers_to_save: int | None

    @property
    def limiters(self) -> list[str]:
        """The resources that allow no more blocks."""
        return [resource for resource, blocks in self.limits.items() if blocks == self.blocks]


def _round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit


def _blocks_by_registers(arch: Arch, registers: int, warps: int) -> int:
    """Count the blocks that fit the register file.

    Registers are allocated to whole warps, in fixed units, from the file of one of the SM's partitions.
    """
    unit, partitions = (64, 2) if arch.number < 30 else (256, 2 if arch.number == 60 else 4)
    per_warp = _round_up(max(registers, 1) * WARP_SIZE, unit)
    # A block that does not fit sm_61's four partitions is refused on sm_60 too.
    if per_warp * _round_up(warps, 2 if arch.number < 30 else 4) > min(
        MAX_BLOCK_REGISTERS, arch.multiprocessor.registers
    ):
        return 0
    return arch.multiprocessor.registers // partitions // per_warp * partitions // warps


def shared_granule(arch: Arch) -> int:
    """Return the unit, in bytes, in which shared memory is allocated to a block."""
    return 256 if 30 <= arch.number < 80 else 128


def carved_out(arch: Arch, percent: int | None, at_least: int = 0) -> int:
    """Return an SM's bytes of shared memory, given the preferred share in `percent`.

    Since Volta, shared memory is carved out of the L1 cache in one of a few sizes.
    """
    most = arch.multiprocessor.shared
    if percent is None or arch.number < 70:
        return most
    wanted = max(most * percent // 100, at_least, 32 * KIB if arch.number == 75 else 0)
    return min(next((size * KIB for size in _CARVEOUT_KIB if size * KIB >= wanted), most), most)


def _blocks_by_barriers(arch: Arch, barriers: int) -> int:
    blocks = arch.multiprocessor.blocks
    if arch.number < 90 or not barriers:
        return blocks
    return (2 * blocks if arch.number in (90, 100) else blocks) // barriers


def occupancy(
    arch: Arch, registers: int, shared: int, block_threads: int, barriers: int = 0, carveout: int | None = None
) -> Occupancy:
    """Compute the occupancy for `registers` in each thread and `shared` bytes in each block."""
    sm = arch.multiprocessor
    warps = _round_up(block_threads, WARP_SIZE) // WARP_SIZE
    limits = {"warps": sm.warps // warps if block_threads <= MAX_BLOCK_THREADS else 0, "blocks": sm.blocks}
    limits["registers"] = _blocks_by_registers(arch, registers, warps)
    if allocated := _round_up(shared + arch.reserved_shared, shared_granule(arch)):
        available = carved_out(arch, carveout, allocated)
        limits["shared memory"] = available // allocated if shared <= sm.shared_per_block else 0
    if (by_barriers := _blocks_by_barriers(arch, barriers)) < sm.blocks:
        limits["barriers"] = by_barriers
    blocks = min(limits.values())
    to_save = None
    if all(limit > blocks for resource, limit in limits.items() if resource != "registers"):
        to_save = next(
            (n for n in range(1, registers) if _blocks_by_registers(arch, registers - n, warps) > blocks), None
        )
    return Occupancy(block_threads, blocks, blocks * warps, sm.warps, limits, to_save)
