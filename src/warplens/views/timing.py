"""Show a predicted time on a terminal, and export it as a trace for Perfetto."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich.text import Text

from warplens.timing.prediction import Issue, Timing
from warplens.timing.validity import UNMEASURED_GPU
from warplens.views.terminal import clipped, safe, wrapped

_BAR = 30
_WORTH_SHOWING = 0.005
_MOST_ROWS = 20
_MOST_PARTS = 3
RESOURCES = {
    "launch": "the launch's fixed cost",
    "latency": "latency: no resource is busy half the time",
    "issue": "instruction issue",
    "alu": "the integer and logic pipe",
    "fma": "the f32 pipe",
    "multiply": "the integer multiplier",
    "half": "the f16 pipe",
    "double": "the f64 pipe",
    "transcendental": "the transcendental unit",
    "tensor": "the tensor cores",
    "load_store": "L1 and shared memory",
    "l2_port": "an SM's link to L2",
    "block_launch": "starting blocks",
    "barriers": "the barrier unit",
    "gpc_port": "a GPC's link to L2",
    "l2": "L2 bandwidth",
    "dram": "DRAM bandwidth",
    "atomics": "atomics in one slice of L2",
}


def marked(timing: Timing, figure: str) -> str:
    """Return the text of a figure, or a heading of several, with a warning if no measurement backs the GPU's model."""
    return f"{figure} (unmeasured GPU)" if UNMEASURED_GPU in timing.unmeasured else figure


def summary(timing: Timing) -> dict[str, str]:
    """Return the labelled lines that give the time, the GPU, the limiter and any sampling."""
    caveats = f" (not validated for {', '.join(timing.unmeasured)})" if timing.unmeasured else ""
    interval = " (90% interval: {:,.2f} to {:,.2f})".format(*timing.interval) if timing.interval else ""
    facts = {
        "time": marked(timing, f"{timing.cycles:,} cycles, {timing.microseconds:,.2f} µs{interval}"),
        "GPU": timing.gpu + caveats,
        "limited by": RESOURCES[timing.limiter],
    }
    if timing.simulated_blocks < timing.blocks:
        facts["sampled"] = f"the first {timing.simulated_blocks:,} of {timing.blocks:,} blocks were simulated"
    if timing.run_blocks < timing.blocks:
        facts["sampled"] += f"; only {timing.run_blocks:,} ran, since blocks from across the grid were alike"
    return facts


def rates(timing: Timing) -> dict[str, str]:
    """Return the labelled lines that compare the launch's bandwidth and arithmetic with the GPU's peaks."""
    of = timing.roofline
    facts = {"DRAM": f"{of.gigabytes:,.1f} GB/s, of {of.peak_gigabytes:,.0f}"}
    if of.flops:
        facts["arithmetic"] = f"{of.gigaflops:,.1f} GFLOP/s, of {of.peak_gigaflops:,.0f} for these instructions"
    if of.flops and of.dram_bytes:
        intensity = of.flops / of.dram_bytes
        ridge = of.peak_gigaflops / of.peak_gigabytes
        roof = "DRAM" if intensity < ridge else "arithmetic"
        facts["roofline"] = f"{intensity:,.2f} FLOP a byte, under the roof of {roof}; the ridge is at {ridge:,.1f}"
    return {name: marked(timing, text) for name, text in facts.items()}


def advice(timing: Timing) -> Iterator[tuple[str, str, str]]:
    """For each piece of advice, yield its gain, its place and message, and its remedy."""
    for each in timing.advice:
        place = each.source or ("" if each.address is None else f"{each.address:#x}")
        message = marked(timing, f"{place}: {each.message}" if place else each.message)
        yield f"{each.cycles / timing.cycles:.1%}", message, each.remedy


def reasons(stalls: Mapping[str, int], most: int = 2) -> str:
    """List the most common stall reasons, each with its share."""
    total = sum(stalls.values())
    return ", ".join(f"{name} {cycles / total:.0%}" for name, cycles in Counter(stalls).most_common(most))


def waits(timing: Timing) -> Iterator[tuple[Issue, float]]:
    """Yield each issue of the timeline, with the cycle at which its warp began to wait for it."""
    ends: dict[tuple[int, int], float] = {}
    for issue in timing.timeline:
        yield issue, min(ends.get((issue.block, issue.warp), issue.cycle), issue.cycle)
        ends[issue.block, issue.warp] = issue.cycle + 1


def _bars(title: str, shares: Mapping[str, float]) -> Iterator[Text]:
    """Yield a bar chart of some shares, leaving out the negligible ones."""
    yield Text()
    yield Text(title, "bold")
    for name, share in shares.items():
        if share >= _WORTH_SHOWING:
            yield Text.assemble(f"  {name:28}{share:6.1%} ", ("█" * round(_BAR * share), "cyan"))


def _by_header(timing: Timing) -> dict[str, dict[str, Counter[str]]]:
    """For each of the user's lines, return the stalls at the innermost lines of the headers that it calls."""
    found: dict[str, dict[str, Counter[str]]] = {}
    for row in timing.instructions:
        if row.source and row.frames[0] != row.source:
            found.setdefault(row.source, {}).setdefault(f"  in {row.frames[0]}", Counter()).update(row.stalls)
    return found


def _stall_row(name: str, stalls: Mapping[str, int], total: int, style: str = "") -> Iterator[Text]:
    """Yield the row of one source line or instruction, unless its share of the stalls is negligible."""
    if (share := sum(stalls.values()) / total) >= _WORTH_SHOWING:
        yield Text.assemble((f"  {share:6.1%}  {clipped(safe(name), 45):46}", style), (reasons(stalls), "yellow"))


def _stall_table(
    title: str, rows: Mapping[str, Mapping[str, int]], total: int, parts: Mapping[str, Mapping[str, Counter[str]]]
) -> Iterator[Text]:
    """Yield a table of the rows with the most stalls, in their original order, each followed by its largest `parts`."""
    worst = set(sorted(rows, key=lambda name: -sum(rows[name].values()))[:_MOST_ROWS])
    if rows:
        yield Text()
        yield Text(title, "bold")
    for name, stalls in rows.items():
        if name in worst:
            yield from _stall_row(name, stalls, total)
            for part in sorted(parts.get(name, {}).items(), key=lambda item: -item[1].total())[:_MOST_PARTS]:
                yield from _stall_row(*part, total, "dim")


def lines(timing: Timing) -> Iterator[Text]:
    """Yield the full report of one prediction."""
    for name, text in (summary(timing) | rates(timing)).items():
        yield from wrapped(text, f"{name:12}", "bold" if name == "time" else "")
    if timing.advice:
        yield Text()
        yield Text("Advice, with the share of the time that each alone would save", "bold")
    for gain, message, remedy in advice(timing):
        yield from wrapped(message, f"  {gain:>6}  ")
        yield from wrapped(remedy, f"{'help: ':>16}", "cyan")
    total = sum(timing.stalls.values())
    busy = {RESOURCES[resource]: share for resource, share in timing.utilization.items()}
    stalls = {name: cycles / total for name, cycles in timing.stalls.items()}
    yield from _bars(marked(timing, "Busy, as a share of the time"), busy)
    yield from _bars(marked(timing, "What warps spend their cycles on"), stalls)
    yield from _stall_table(marked(timing, "Source lines"), timing.lines, total, _by_header(timing))
    yield from _stall_table(
        marked(timing, "Instructions"), {f"{r.address:04x} {r.text}": r.stalls for r in timing.instructions}, total, {}
    )


def comparison(first: Timing, second: Timing, caveats: Sequence[str] = ()) -> Iterator[Text]:
    """Compare two predictions. `caveats` has the reasons why the two versions may not be equivalent."""
    for label, timing in (("A", first), ("B", second)):
        yield from wrapped("; ".join(f"{name} {text}" for name, text in summary(timing).items()), f"{label}  ")
    change = second.cycles - first.cycles
    verdict = marked(first, f"B takes {change:+,} cycles ({change / first.cycles:+.1%})")
    yield Text(f"{verdict}, but the two are not equivalent" if caveats else verdict, "bold")
    for text in caveats:
        yield from wrapped(text, "warning: ", "yellow")
    yield Text()
    yield Text(f"{'warp cycles':24}{'A':>16}{'B':>16}{'change':>16}{marked(first, '')}", "bold")
    before = Counter(first.stalls)
    after = Counter(second.stalls)
    for name in sorted(before | after, key=lambda name: -abs(after[name] - before[name])):
        yield Text(f"{name:24}{before[name]:16,}{after[name]:16,}{after[name] - before[name]:+16,}")


def perfetto(timing: Timing) -> dict[str, Any]:
    """Return the timeline in the Trace Event format, with a process for each scheduler and a thread for each warp.

    Perfetto counts whole nanoseconds, and a cycle is half of one. So time is stretched: a microsecond stands for a
    nanosecond.
    """
    events: list[dict[str, Any]] = []
    tracks: dict[tuple[int, int], dict[str, int]] = {}
    scale = 1000 * timing.microseconds / timing.cycles
    for issue, since in waits(timing):
        if not (track := tracks.get((issue.block, issue.warp))):
            track = tracks[issue.block, issue.warp] = {"pid": issue.scheduler + 1, "tid": len(tracks) + 8}
            names = {"process": f"scheduler {issue.scheduler}", "thread": f"block {issue.block}, warp {issue.warp}"}
            events += (track | {"ph": "M", "name": f"{kind}_name", "args": {"name": n}} for kind, n in names.items())
        details = {"ph": "X", "args": {"address": hex(issue.address), "cycle": round(issue.cycle)}}
        for name, start, end in ((issue.stall, since, issue.cycle), (issue.text, issue.cycle, issue.cycle + 1)):
            if end > start:
                events.append(track | details | {"name": name, "ts": start * scale, "dur": (end - start) * scale})
    about = {"time": marked(timing, "stretched 1,000 times")}
    return {"displayTimeUnit": "ns", "otherData": about, "traceEvents": events}
