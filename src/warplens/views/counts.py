"""Print a launch's counts, in total and for each instruction."""

from collections.abc import Iterator

from rich.text import Text

from warplens.program.arch import WARP_SIZE
from warplens.tracing.stats import Stats
from warplens.views.terminal import safe


def lines(stats: Stats) -> Iterator[Text]:
    """Yield a table with a row for each instruction, and then the totals."""
    heads = (
        f"{'address':>7} {'warps':>11} {'active':>6} {'exec':>5} {'split':>7} {'sectors':>9} {'waves':>9} {'confl':>8}"
    )
    yield Text(f"{heads}  instruction", "bold")
    for row in stats.instructions:
        lanes = f"{row.active_lanes / row.warp_instructions:6.1f} {row.executed_lanes / row.warp_instructions:5.1f}"
        traffic = (
            row.global_load_sectors + row.global_store_sectors,
            row.shared_load_wavefronts + row.shared_store_wavefronts,
        )
        split, sectors, waves, conflicts = (
            f"{n:,}" if n else "" for n in (row.divergent_branches, *traffic, row.bank_conflicts)
        )
        yield Text.assemble(
            (f"   {row.address:04x}"[-max(7, len(f"{row.address:x}")) :], "dim"),
            f" {row.warp_instructions:11,} {lanes} ",
            (f"{split:>7}", "yellow"),
            f" {sectors:>9} {waves:>9} ",
            (f"{conflicts:>8}", "yellow"),
            f"  {safe(row.text)}",
        )
    yield Text()
    for name, count in stats.as_dict().items():
        share = (
            f"  ({count / stats.warp_instructions:.1f} of {WARP_SIZE} a warp)"
            if name.endswith("lanes") and count
            else ""
        )
        yield Text.assemble(f"{name.replace('_', ' '):<24}", (f"{count:>15,}", "bold"), (share, "dim"))
